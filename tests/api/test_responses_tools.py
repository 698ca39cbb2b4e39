"""The tools and items that coding agents send to `/v1/responses`."""

import json

import pytest

from tests.support.fake_responses import FakeResponses, events_of
from tests.support.gateway import openai_env, user
from tests.support.responses_client import dropped_in, events_in, output_of
from tests.support.upstream import Call, Failure, Raw, Reply, sse
from tests.support.wires import WIRES, config_for

EMPTY = {"type": "object", "properties": {}}
FIND = {"type": "function", "name": "find_note", "parameters": EMPTY, "strict": False}
NOTES = {"type": "namespace", "name": "mcp__notes", "description": "Notes.", "tools": [FIND]}
GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
PATCH = {"type": "custom", "name": "edit", "description": "Edit.", "format": GRAMMAR}
SEARCH = {"type": "web_search", "external_web_access": False}
SEARCHED = {"type": "web_search_call", "status": "completed", "action": {"type": "search"}}
ADDED = {"type": "additional_tools", "role": "developer", "tools": [NOTES]}
MCP = {
    "type": "mcp",
    "server_label": "x",
    "server_url": "https://mcp.test",
    "authorization": "t0ken",
}
CODEX = {"store": False, "include": ["reasoning.encrypted_content"], "client_metadata": {"a": "b"}}
RAN = [{"stdout": "it worked", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]
BUILT_INS = [
    ({"type": "local_shell"}, "action", {"command": ["ls"]}, {"output": "it worked"}),
    ({"type": "shell"}, "action", {"commands": ["ls"]}, {"output": RAN}),
    (
        {"type": "apply_patch"},
        "operation",
        {"type": "delete_file", "path": "a"},
        {"status": "completed", "output": "it worked"},
    ),
]


@pytest.fixture(params=WIRES)
async def wired(request, start):
    async with WIRES[request.param][0]() as fake:
        fake.default = Reply("Done.")
        yield await start(config_for(request.param, fake)), fake


@pytest.fixture
async def fake():
    async with FakeResponses() as fake:
        fake.default = Reply("Done.")
        yield fake


@pytest.fixture
async def gw(start, fake):
    return await start(env=openai_env(fake))


def post(gw, **body):
    return gw.http.post("/v1/responses", json={"model": "gpt-4o", "input": "Hi"} | body)


def offered_name(body, ending):
    return next(word for word in json.dumps(body).split('"') if word.endswith(ending))


async def test_namespaced_and_custom_tools_are_called_and_answered(wired):
    gw, fake = wired

    def call_both(body):
        calls = [Call(offered_name(body, "find_note")), Call("edit", {"input": 'a "b"\nc'})]
        return Reply(calls=calls, reasoning="Both.")

    for stream, opening, tools in [(True, [], [NOTES, PATCH]), (False, [ADDED], [PATCH])]:
        fake.script(call_both)
        items = [*opening, *user("Hi"), SEARCHED, *user("Go")]
        asked = CODEX | {"tools": [*tools, SEARCH], "reasoning": {"effort": "low"}}
        output = await output_of(gw, stream, input=items, **asked)
        find, edit = output[-2:]
        assert (find["namespace"], find["name"]) == ("mcp__notes", "find_note")
        assert (edit["type"], edit["input"]) == ("custom_tool_call", 'a "b"\nc')
        results = [
            {"type": f"{call['type']}_output", "call_id": call["call_id"], "output": f"result {n}"}
            for n, call in enumerate((find, edit))
        ]
        await output_of(gw, stream, input=items + output + results, **asked)
        assert "result 0" in str(fake.last) and "result 1" in str(fake.last)
        assert "interrupted" not in str(fake.last)


async def test_built_in_tools_that_the_client_runs_work_on_any_model(wired):
    gw, fake = wired
    for number, (tool, field, arguments, outcome) in enumerate(BUILT_INS):
        fake.script(Reply(calls=[Call(tool["type"], arguments)]))
        (call,) = await output_of(gw, stream=number != 1, tools=[tool])
        assert call["type"] == f"{tool['type']}_call" and call[field].items() >= arguments.items()
        link = {"id" if tool["type"] == "local_shell" else "call_id": call["call_id"]}
        result = {"type": f"{call['type']}_output", **link, **outcome}
        await output_of(gw, input=[*user("Hi"), call, result], tools=[tool])
        assert "it worked" in str(fake.last)
        assert (result["type"] in str(fake.last)) == isinstance(fake, FakeResponses)


async def test_a_tool_that_the_clients_search_finds_can_be_called(wired):
    gw, fake = wired
    tools = [{"type": "tool_search", "execution": "client"}]
    fake.script(Reply(calls=[Call("tool_search", {"query": "notes"})]))
    (call,) = await output_of(gw, tools=tools)
    assert (call["execution"], call["arguments"]) == ("client", {"query": "notes"})
    found = {"type": "tool_search_output", "call_id": call["call_id"], "tools": [NOTES]}
    fake.script(lambda body: Reply(calls=[Call(offered_name(body, "find_note"))]))
    (call,) = await output_of(gw, input=[*user("Hi"), call, found], tools=tools)
    assert (call["namespace"], call["name"]) == ("mcp__notes", "find_note")


async def test_an_unknown_tool_or_item_is_reported_and_ends_nothing(wired):
    gw, fake = wired
    novel = {"type": "hologram", "output": {"a": 1}, "role": 7}
    items = [novel, *user("Hi"), novel, *user("Go"), novel]
    response = await post(gw, model="it", input=items, tools=[{"type": "teleport"}, FIND])
    assert response.json()["status"] == "completed"
    assert dropped_in(response) >= {"input.hologram", "tools.teleport"}
    assert "find_note" in str(fake.last) and "held only" not in str(fake.last)


async def test_openai_gets_every_tool_item_and_field(gw, fake):
    sealed = {"type": "compaction", "id": "cmp_1", "encrypted_content": "sealed"}
    said = {"type": "message", "role": "user", "content": "Hi"}
    tools = [PATCH, SEARCH, {"type": "shell"}, FIND | {"name": "later", "defer_loading": True}]
    body = {
        "input": [ADDED, sealed, said, SEARCHED, said],
        "tools": tools,
        "tool_choice": {"type": "web_search"},
        "include": ["web_search_call.action.sources"],
        "metadata": {"a": "b"},
        "max_tool_calls": 3,
    }
    assert dropped_in(await post(gw, model="gpt-5.2", **body)) == set()
    assert fake.last["include"].pop(0) == body.pop("include")[0]
    for name, value in body.items():
        assert fake.last[name] == value


async def test_what_chat_can_carry_goes_to_chat(gw, fake):
    fields = {
        "service_tier": "flex",
        "prompt_cache_key": "k",
        "safety_identifier": "s",
        "store": False,
    }
    assert dropped_in(await post(gw, tools=[FIND], **fields)) == set()
    assert fake.paths == ["/v1/chat/completions"] and fake.last.items() >= fields.items()


async def test_an_openai_address_without_responses_gets_chat(start, upstream):
    upstream.script(Reply("Done."))
    response = await post(await start(env=openai_env(upstream)), tools=[NOTES], **CODEX)
    assert "client_metadata" in dropped_in(response) and "find_note" in str(upstream.last)


@pytest.mark.parametrize("stream", [True, False])
async def test_hosted_calls_and_citations_come_back(gw, fake, stream):
    citation = {"type": "url_citation", "url": "u", "title": "t", "start_index": 0, "end_index": 1}
    searched = SEARCHED | {"id": "ws_1"}
    answer = fake.whole(Reply("Rain."), {"model": "gpt-4o"}) | {"moderation": {"input": None}}
    answer["output"][0]["content"][0]["annotations"] = [citation]
    answer["output"].insert(0, searched)
    frames = [sse({"type": f"response.{kind}", **fields}) for kind, fields in events_of(answer)]
    fake.script(Raw(b"".join(frames) if stream else answer))
    response = await post(gw, tools=[SEARCH], stream=stream)
    made = events_in(response)[-1]["response"] if stream else response.json()
    assert made["output"][0] == searched and made["moderation"] == {"input": None}
    assert made["output"][1]["content"][0]["annotations"] == [citation]

    references = [{"type": "item_reference", "id": item["id"]} for item in made["output"]]
    await post(gw, input=[*user("Hi"), *references, *user("And?")])
    assert fake.last["input"][1] == searched


async def test_a_request_chooses_no_address_or_credential(gw, fake):
    policy = {"type": "allowlist", "allowed_domains": ["mcp.test"]}
    sandbox = {"type": "code_interpreter", "container": {"type": "auto", "network_policy": policy}}
    update = {"type": "configuration_update", "tools": {"add": [{"definition": MCP}]}}
    for body in (
        {"tools": [MCP, FIND], "tool_choice": {"type": "mcp", "server_label": "x"}},
        {"tools": [NOTES | {"tools": [MCP, FIND]}]},
        {"tools": [MCP | {"type": "newer_mcp"}]},
        {"tools": [sandbox]},
        {"input": [ADDED | {"tools": [MCP]}, *user("Hi")]},
        {
            "input": [
                {"type": "tool_search_output", "execution": "server", "tools": [MCP]},
                *user("Hi"),
            ]
        },
        {"input": [update, *user("Hi")]},
    ):
        response = await post(gw, **body)
        assert response.status_code == 200, body
        assert any(name.startswith("tools.") for name in dropped_in(response))
    assert "mcp.test" not in str(fake.requests) and "t0ken" not in str(fake.requests)


async def test_an_error_about_something_essential_is_the_clients_to_see(gw, fake):
    fake.script(Failure(400, "Invalid schema for tools[0]."))
    response = await post(gw, tools=[PATCH, SEARCH])
    assert (response.status_code, len(fake.requests)) == (400, 1)


async def test_a_field_that_the_upstream_does_not_know_is_withdrawn(gw, fake):
    error = {"message": "Unknown parameter.", "param": "input[0].mood", "code": "unknown_parameter"}
    fake.script(Raw({"error": error}, status=400))
    response = await post(gw, input=[{"role": "user", "content": "Hi", "mood": "calm"}])
    assert dropped_in(response) == {"input.mood"}
    assert ["mood" in body["input"][0] for body in fake.requests] == [True, False]


async def test_no_tokens_at_all_is_the_smallest_limit(start, fake):
    gw = await start(config_for("openai-responses", fake))
    await gw.http.post(
        "/v1/messages", json={"model": "it", "messages": user("Hi"), "max_tokens": 0}
    )
    assert fake.last["max_output_tokens"] == 16


async def test_reasoning_in_the_clear_is_no_summary(start, upstream):
    gw = await start(config_for("openai", upstream, model="gpt-oss-20b"))
    delta = {"choices": [{"index": 0, "delta": {"reasoning": "Hm."}, "finish_reason": "stop"}]}
    upstream.script(Raw(sse(delta) + b"data: [DONE]\n\n"))
    async with gw.openai.responses.stream(model="it", input="Hi") as stream:
        deltas = [e.delta async for e in stream if e.type == "response.reasoning_text.delta"]
        (item,) = (await stream.get_final_response()).output
    assert (deltas, item.summary, item.content[0].type) == (["Hm."], [], "reasoning_text")
