"""Odd tools, from each kind of client to each kind of provider and back."""

import json
import sys

import pytest

from tests.support.fake_anthropic import FakeAnthropic
from tests.support.fake_openai import FakeOpenAI
from tests.support.gateway import function
from tests.support.outside import real_mcp_tools
from tests.support.pair import Pair
from tests.support.upstream import KEY, Call, Failure, Reply
from tests.support.wires import WIRES

LONG = "mcp__plugin_" + "a-rather-long-name_" * 7 + "__find"
TEXT = {"type": "string"}
ODD = {
    "bare": {"type": "object"},
    "untyped": {"properties": {"key": TEXT}},
    "either": {
        "type": "object",
        "properties": {"key": TEXT, "path": TEXT},
        "anyOf": [{"required": ["key"]}, {"required": ["path"]}],
    },
    "variants": {
        "oneOf": [
            {"properties": {"kind": {"const": "a"}, "x": TEXT}, "required": ["kind"]},
            {"properties": {"kind": {"const": "b"}, "y": {"$ref": "#/oneOf/0/properties/x"}}},
        ]
    },
    "referred": {"$ref": "#/$defs/A", "$defs": {"A": {"properties": {"z": {"type": "array"}}}}},
    "old": {
        "type": "OBJECT",
        "required": None,
        "properties": {
            "pair": {"type": "array", "items": [TEXT, {"type": "int"}], "required": True},
            "size": {"type": "number", "minimum": 0, "exclusiveMinimum": True},
            "word": {"type": "string", "pattern": r"^\p{L}+$", "description": None},
            "gone": {"$ref": "#/components/schemas/Gone"},
        },
    },
    "keys": {
        "type": "object",
        "properties": {"filter[name]": {"type": "object", "properties": {"$top": TEXT}}},
        "required": ["filter[name]"],
    },
    "3 dots.and spaces": {"type": "object", "properties": {}},
}
PATCH = '*** Begin Patch\n+say "é 😀" \\ now\n*** End Patch'
CODEX = [
    {
        "type": "namespace",
        "name": "mcp__notes",
        "description": "Notes.",
        "tools": [
            {"type": "function", "name": "find", "parameters": {"type": "object"}},
            {"type": "custom", "name": "patch"},
        ],
    },
    {"type": "function", "name": "mcp__notes__find", "parameters": {"type": "object"}},
]
ECHO_SERVER = """
import json, sys
for request in map(json.loads, sys.stdin):
    params = request.get("params", {})
    result = {
        "initialize": {
            "protocolVersion": params.get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "echo", "version": "1"},
        },
        "tools/list": {"tools": json.loads(sys.argv[1])},
        "tools/call": {"content": [{"type": "text", "text": json.dumps(params.get("arguments"))}]},
    }.get(request["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "No."}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""

every_wire = pytest.mark.parametrize("wire", WIRES)
both_ways = pytest.mark.parametrize("stream", [False, True])


def tools(schemas, **fields):
    return [{"name": name, "input_schema": schema, **fields} for name, schema in schemas.items()]


def nested_call(pair, name):
    """A step that fills a tool's one property, and the one inside that, as they are offered."""

    def step(body):
        ((outer, schema),) = pair.offered(body)[name]["properties"].items()
        return Reply(calls=[Call(name, {outer: dict.fromkeys(schema["properties"], "5")})])

    return step


@every_wire
async def test_odd_tools_are_repaired_and_a_hopeless_one_costs_no_other(pair_on, wire, caplog):
    pair, name = await pair_on(wire), f"hopeless-on-{wire}"
    await pair.messages(tools=tools(ODD | {name: TEXT}))
    offered = pair.offered()
    assert len(offered) == len(ODD)
    assert f"tools.{name}" in pair.dropped and name in caplog.text
    assert offered["variants"]["properties"].keys() == {"kind", "x", "y"}
    assert offered["referred"]["properties"].keys() == {"z"}
    assert offered["old"]["required"] == ["pair"]


@every_wire
async def test_every_real_mcp_tool_is_offered(pair_on, wire):
    listed = [tool for server in real_mcp_tools().values() for tool in server]
    schemas = [(f"{n}_{tool['name']}", tool["inputSchema"]) for n, tool in enumerate(listed)]
    pair = await pair_on(wire)
    for start in range(0, len(schemas), 128):
        batch = dict(schemas[start : start + 128])
        await pair.messages(tools=tools(batch))
        assert (len(pair.offered()), pair.dropped) == (len(batch), set())


@pytest.mark.parametrize("wire", ["openai", "openai-responses", "anthropic", "google"])
async def test_a_sound_schema_arrives_as_it_was_written(pair_on, wire):
    odd_names = {"type": TEXT, "items": {"type": "array", "items": TEXT, "maxItems": 3}}
    schema = {"$schema": "x:y", "properties": odd_names, "type": "object", "x-own": [1]}
    pair = await pair_on(wire)
    for properties in (odd_names, dict(reversed(odd_names.items()))):
        sent = schema | {"properties": properties}
        await pair.messages(tools=tools({"look": sent}))
        assert json.dumps(pair.offered()["look"]) == json.dumps(sent)


@every_wire
async def test_a_long_name_comes_back_whole_and_stays_the_same_in_history(pair_on, wire):
    pair, long = await pair_on(wire), tools({LONG: ODD["bare"], LONG.upper(): ODD["bare"]})
    pair.fake.script(lambda body: Reply(calls=[Call(next(iter(pair.offered(body))))]))
    (call,) = (await pair.messages(tools=long))["content"]
    short = next(iter(pair.offered()))
    assert call["name"] == LONG and "__find" in short

    result = {"type": "tool_result", "tool_use_id": call["id"], "content": "Done."}
    history = [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    for fields in ({}, {"tools": long, "tool_choice": {"type": "tool", "name": LONG}}):
        pair.fake.script(Reply(json.dumps({"name": short, "arguments": {}})))  # For Ollama.
        await pair.messages(history, **fields)
        assert short in json.dumps(pair.fake.last) and LONG not in json.dumps(pair.fake.last)


@both_ways
@pytest.mark.parametrize("wire", ["openai", "anthropic", "google", "ollama"])
async def test_namespaces_and_text_tools_become_functions(pair_on, wire, stream):
    pair = await pair_on(wire)

    def step(body):
        find, patch, plain = pair.offered(body)
        return Reply(calls=[Call(patch, {"input": PATCH}), Call(find), Call(plain)])

    pair.fake.script(step)
    calls = (await pair.responses(tools=CODEX, stream=stream))["output"]
    assert [(c["type"], c.get("namespace"), c["name"]) for c in calls] == [
        ("custom_tool_call", "mcp__notes", "patch"),
        ("function_call", "mcp__notes", "find"),
        ("function_call", None, "mcp__notes__find"),
    ]
    assert calls[0]["input"] == PATCH

    results = [
        {"type": f"{c['type']}_output", "call_id": c["call_id"], "output": "."} for c in calls
    ]
    await pair.responses([*calls, *results], tools=CODEX)
    sent = json.dumps({**pair.fake.last, "tools": None})
    assert all(f'"{name}"' in sent for name in pair.offered())
    assert "Begin Patch" in sent and "invalid_arguments" not in sent


@both_ways
async def test_a_model_may_call_a_tool_as_its_prompt_describes_it(pair_on, stream):
    pair = await pair_on("openai")
    pair.fake.script(Reply(calls=[Call("patch", {"patch": PATCH}), Call("mcp__notes.find")]))
    patch, find = (await pair.responses(tools=CODEX, stream=stream))["output"]
    assert (patch["namespace"], patch["input"], find["name"]) == ("mcp__notes", PATCH, "find")


async def test_a_fallback_gets_the_tools_in_its_own_form(start):
    async with FakeOpenAI() as first, FakeAnthropic() as second:
        providers = {
            name: {"base_url": fake.base_url, "api_key": KEY, "retries": 0}
            for name, fake in (("openai", first), ("anthropic", second))
        }
        profile = {"model": "gpt-4o", "fallbacks": ["claude-haiku-4-5"]}
        pair = Pair(await start({"providers": providers, "profiles": {"it": profile}}), second)
        first.script(Failure(503))
        second.script(nested_call(pair, "keys"))
        (call,) = (await pair.messages(tools=tools({"keys": ODD["keys"]})))["content"]
    assert "filter[name]" in pair.offered(first.last)["keys"]["properties"]
    assert call["input"] == {"filter[name]": {"$top": "5"}}


async def test_a_server_tools_keys_are_named_back_and_its_odd_neighbours_cost_nothing(pair_on):
    listed = [{"name": name, "inputSchema": ODD[name]} for name in ("keys", "untyped", "old")]
    listed += [{"name": "none"}, {"name": "text", "inputSchema": TEXT}, {"inputSchema": {}}]
    server = {"command": sys.executable, "args": ["-IS", "-c", ECHO_SERVER, json.dumps(listed)]}
    pair = await pair_on("anthropic", more={"mcp_servers": {"echo": server}}, tools=["echo.*"])
    pair.fake.script(nested_call(pair, "keys"))
    await pair.chat(stream=True)
    assert pair.offered().keys() == {"keys", "untyped", "old", "none"}
    _, asked, answered = pair.fake.last["messages"]
    assert asked["content"][0]["input"].keys() == pair.offered()["keys"]["properties"].keys()
    received = answered["content"][0]["content"][0]["text"]
    assert json.loads(received) == {"filter[name]": {"$top": "5"}}


async def test_a_remembered_call_is_fitted_again(pair_on):
    listed = [{"name": "keys", "inputSchema": ODD["keys"]}]
    server = {"command": sys.executable, "args": ["-IS", "-c", ECHO_SERVER, json.dumps(listed)]}
    pair = await pair_on("anthropic", more={"mcp_servers": {"echo": server}}, tools=["echo.*"])
    pair.fake.script(nested_call(pair, "keys"))
    answer = await pair.messages()
    made = pair.fake.last["messages"][1]["content"][0]["input"]
    said = {"role": "assistant", "content": answer["content"]}
    await pair.messages([said, {"role": "user", "content": "And?"}])
    assert "filter[name]" not in made
    assert pair.fake.last["messages"][1]["content"][0]["input"] == made


@both_ways
async def test_the_keys_of_an_answer_are_named_back(pair_on, stream):
    pair = await pair_on("anthropic", "claude-sonnet-5-5")

    def step(body):
        (key,) = body["output_config"]["format"]["schema"]["properties"]
        return Reply(json.dumps({key: "a b"}))

    pair.fake.script(step)
    schema = {"type": "object", "properties": {"full name": TEXT}}
    format = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    answer = await pair.gateway.chat("it", stream=stream, response_format=format)
    assert json.loads(answer.choices[0].message.content) == {"full name": "a b"}


async def test_past_a_vendors_limit_the_forced_and_the_used_tools_stay(pair_on):
    pair = await pair_on("openai")
    call = {"type": "tool_use", "id": "a", "name": "t300", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "Done."}
    await pair.messages(
        [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}],
        tools=tools({f"t{n}": ODD["bare"] for n in range(400)}),
        tool_choice={"type": "tool", "name": "t399"},
    )
    assert list(pair.offered()) == [f"t{n}" for n in (*range(126), 300, 399)]
    assert {"tools", "tools.t126"} < pair.dropped and len(pair.dropped) < 20


async def test_a_local_server_is_forced_by_being_offered_one_tool(pair_on):
    pair = await pair_on("openai", "qwen3-8b")
    choice = {"type": "function", "function": {"name": "clock"}}
    free_form = function("clock", fields={"type": "object"})
    await pair.chat(tools=[function("look"), free_form], tool_choice=choice)
    assert (pair.fake.last["tools"], pair.fake.last["tool_choice"]) == ([free_form], "required")


def strict(name, count, schema=TEXT, *, is_required=True):
    properties = {f"p{n}": schema for n in range(count)}
    parameters = {"type": "object", "properties": properties}
    parameters["required"] = list(properties) if is_required else []
    return {
        "type": "function",
        "function": {"name": name, "parameters": parameters, "strict": True},
    }


async def test_claude_is_strict_about_as_many_tools_as_it_can_be(pair_on):
    pair = await pair_on("anthropic", "claude-sonnet-5-5")
    nullable, map = {"type": ["string", "null"]}, {"type": "object", "additionalProperties": TEXT}
    for sent, expected in [
        ([strict("a", 16, nullable)], [True]),
        ([strict("a", 17, nullable), strict("b", 1)], [False, True]),
        ([strict("a", 20, is_required=False), strict("b", 5, is_required=False)], [True, False]),
        ([strict("a", 1, {"$ref": "#"})], [False]),
        ([strict(f"t{n}", 1) for n in range(21)], [True] * 20 + [False]),
        ([strict("a", 1, map)], [False]),
    ]:
        await pair.chat(tools=sent)
        assert ["strict" in tool for tool in pair.fake.last["tools"]] == expected
        assert pair.dropped == (set() if all(expected) else {"strict"})
    assert pair.offered()["a"]["properties"]["p0"] == map

    schema = {"type": "object", "properties": {"counts": map}}
    format = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    await pair.chat(response_format=format)
    assert "output_config" not in pair.fake.last and pair.dropped == {"response_format.strict"}
    assert json.dumps(schema, separators=(",", ":")) in pair.fake.last["system"][0]["text"]


async def test_claudes_strict_tool_with_optional_properties_is_not_strict_for_openai(pair_on):
    pair = await pair_on("openai")
    closed = {"type": "object", "properties": {"a": TEXT}, "additionalProperties": False}
    await pair.messages(tools=tools({"a": closed, "b": closed | {"required": ["a"]}}, strict=True))
    assert [tool["function"].get("strict") for tool in pair.fake.last["tools"]] == [None, True]
    assert pair.dropped == {"strict"}
