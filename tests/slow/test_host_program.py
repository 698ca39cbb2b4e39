"""The library as a guest in another program."""

import asyncio
import json
import os
import signal
import sys
from asyncio.subprocess import PIPE
from pathlib import Path

import httpx
import pytest
from pydantic import BaseModel

from agentpier import UpstreamError, create_app, create_runner
from benchmarks.tool_server import tool_server
from tests.support.fake_azure import FakeAzure
from tests.support.fake_cohere import FakeCohere
from tests.support.gateway import eventually, openai_env
from tests.support.outside import clean_environment
from tests.support.upstream import KEY, Call, Failure, Reply
from tests.tasks.test_litellm import HEARD, VOICE, OtherApis

TOOLS = "import agentpier, helpers\n@agentpier.tool\ndef word() -> str: return helpers.WORD\n"
CONFIG = "python_tools: [own.py]\nprofiles: {p: {model: gpt-4o, tools: [own.*]}}\n"


@pytest.mark.parametrize("uses_litellm", ["", "yes"])
async def test_nothing_global_changes(upstream, tmp_path, uses_litellm):
    work, project, temporary = folders = [tmp_path / name for name in ("work", "project", "tmp")]
    for folder in folders:
        folder.mkdir()
    for name, text in {"own.py": TOOLS, "helpers.py": "WORD = 'w'", "a.yaml": CONFIG}.items():
        (project / name).write_text(text)
    search = Reply(calls=[Call("search_tools", {"query": "word"})])
    upstream.script(Reply(calls=[Call("word")]), Reply("1"), search, Reply("2"))
    variables = {"HOST_USES_LITELLM": uses_litellm}
    if uses_litellm:
        variables |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_OFFLINE_MODE": "True"}
    variables |= openai_env(upstream) | {"TMPDIR": str(temporary)}
    with tool_server(tmp_path / "server") as server:
        async with FakeCohere() as cohere:
            cohere.script(Reply("3"))
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", Path(__file__).with_name("host_program.py")),
                *(cohere.base_url, f"{server.url}/mcp", KEY, project / "a.yaml"),
                cwd=work, env=clean_environment(tmp_path, **variables), stdout=PIPE, stderr=PIPE,
            )  # fmt: skip
            out, err = await process.communicate()
    assert err.decode() == ""
    assert json.loads(out) == [["1", "2", "3"], {}]


class City(BaseModel):
    name: str


def helpers():
    children = Path("/proc/self/task").glob("*/children")
    ids = [int(id) for path in children for id in path.read_text().split()]
    return [id for id in ids if b"litellm.helper" in Path(f"/proc/{id}/cmdline").read_bytes()]


@pytest.mark.skipif(sys.platform != "linux", reason="it finds the helper in /proc")
async def test_litellm_in_its_helper_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with FakeAzure() as azure, OtherApis() as others:
        options = {"api_version": "2024-10-21"}
        providers = {
            "azure": {"wire": "litellm", "base_url": azure.base_url, "options": options},
            "deepgram": {"wire": "litellm", "base_url": f"{others.url}/v1"},
        }
        providers = {name: {**it, "api_key": KEY, "retries": 0} for name, it in providers.items()}
        Path("agentpier.yaml").write_text(json.dumps({"providers": providers}))
        async with create_runner(model="azure/gpt-4o", tools="clock.*").runner as runner:
            azure.script(Reply(calls=[Call("now")]), Reply("{}"), Reply('{"name": "Oslo"}'))
            assert (await runner.run("Go", output=City)).output.name == "Oslo"

            azure.script(Failure(429, "Slow down."), Reply("late", wait=30), Reply("again"))
            with pytest.raises(UpstreamError, match="Slow down") as raised:
                await runner.run("Go")
            assert raised.value.status == 429

            waiting = asyncio.create_task(runner.run("Go"))
            await eventually(lambda: len(azure.requests) == 5)
            (helper,) = helpers()
            os.kill(helper, signal.SIGKILL)
            with pytest.raises(UpstreamError, match="has ended"):
                await waiting
            assert (await runner.run("Go")).text == "again"

            transport = httpx.ASGITransport(create_app(runner.engine))
            async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as http:
                form = {"data": {"model": "deepgram/nova-3"}, "files": {"file": VOICE}}
                heard = await http.post("/v1/audio/transcriptions", **form)
                asked = {"model": "azure/text-embedding-3-small", "input": "a"}
                vectors = await http.post("/v1/embeddings", json=asked)
            assert heard.json()["text"] == HEARD and vectors.json()["data"][0]["embedding"]
    assert not helpers()
