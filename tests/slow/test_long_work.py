"""Jobs many times the size of the model's window."""

import json

import httpx
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from tests.support.long_job import SUMMARY, TOOLS, Reader, page
from tests.support.ollama import real_ollama  # noqa: F401
from tests.support.wires import WIRES


@pytest.mark.parametrize(
    ("wire", "model"),
    [*((wire, model) for wire, (_, model) in WIRES.items()), ("anthropic", "claude-sonnet-5-5")],
)
async def test_200_turns_of_5000_tokens_end_well_in_a_window_of_32000(start, wire, model):
    async with WIRES[wire][0]() as fake:
        reader = Reader(fake, wire)
        reader.read(200, 5000, reasoning="On to the next.")
        params = {} if wire == "openai" else {"reasoning_effort": "low"}
        gateway = await reader.gateway(start, model=model, params=params, system_prompt="Be exact.")
        response = await gateway.post("it", "Find the answer.")
    assert response.json()["choices"][0]["message"]["content"] == "Done."
    assert (len(reader.turns), fake.refusals, reader.overflows) == (201, [], [])
    assert 1 <= len(reader.summaries) <= 5 and SUMMARY in reader.prompt
    assert int(response.headers["x-agentpier-compactions"]) <= 55
    assert "x-agentpier-dropped-params" not in response.headers
    for number, body in enumerate(reader.turns[1:]):
        prompt = json.dumps(body)
        assert all(w in prompt for w in ("Be exact.", "Find the answer.", f"End of page {number}."))


async def test_a_loop_of_twelve_turns_on_a_real_ollama(start, real_ollama):  # noqa: F811
    """Ollama counts, enforces the window and writes the summaries and the answer.

    The test model cannot keep a loop going, so a proxy puts a call into each of its turns.
    """
    calls = [page(number, 200) for number in range(12)]
    statuses, counts = [], []

    async def relay(request):
        body = await request.json()
        is_scripted = bool(calls and body.get("tools"))
        if request.path == "/api/chat":
            body["options"]["num_predict"] = 1 if is_scripted else 24
            if not calls:
                body.pop("tools", None)
        response = await ollama.post(request.path, json=body)
        answer = response.json()
        statuses.append(response.status_code)
        if "message" in answer:
            counts.append(answer["prompt_eval_count"])
            answer["done_reason"] = "stop"
            if is_scripted:
                call = calls.pop(0)
                function = {"name": call.name, "arguments": call.arguments}
                answer["message"] |= {"content": "", "tool_calls": [{"function": function}]}
        return web.json_response(answer, status=response.status_code)

    proxy = web.Application()
    proxy.router.add_post("/api/{name}", relay)
    ollama = httpx.AsyncClient(base_url=real_ollama.url, timeout=120, trust_env=False)
    async with ollama, Server(proxy) as server:
        provider = {"wire": "ollama", "base_url": str(server.make_url(""))}
        profile = {"provider": "real", "model": real_ollama.model, "tools": ["kit.*"]}
        profile["params"] = {"num_ctx": 1536}
        config = {"providers": {"real": provider}, "profiles": {"it": profile}}
        gateway = await start(config | {"python_tools": ["kit.py"]}, files={"kit.py": TOOLS})
        gateway.http.timeout = 300
        response = await gateway.post("it", "Read the pages.")
    assert response.status_code == 200 and not calls and set(statuses) == {200}, response.text
    assert max(counts) < 1536 < response.json()["usage"]["prompt_tokens"] / 5
    assert any(event.get("summary") for event in gateway.events_of("agent.context.compacted"))
