"""Anthropic's SDK against `/v1/messages`."""

import json

import anthropic
import pytest
from pydantic import BaseModel

from tests.support.anthropic_frames import block, call, stream
from tests.support.claude import ask_as_client
from tests.support.fake_anthropic import FakeAnthropic
from tests.support.upstream import KEY, Call, Failure, Raw, Reply, sse

OLD, NEW, GPT = "claude-haiku-4-5", "claude-sonnet-5-5", "gpt-4o"
HI = {"role": "user", "content": "Hi"}
MARK = {"type": "ephemeral", "ttl": "1h"}
LOOK = {"name": "look", "input_schema": {"type": "object"}}
SEARCH = {"type": "web_search_20250305", "name": "web_search", "max_uses": 2}
PNG = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
NOTES = {
    "type": "document",
    "source": {"type": "text", "media_type": "text/plain", "data": "Tides turn."},
    "citations": {"enabled": True},
}
CITATION = {
    "type": "char_location",
    "cited_text": "Tides turn.",
    "document_index": 0,
    "start_char_index": 0,
    "end_char_index": 11,
}
TOOLS = '''
import agentpier

@agentpier.tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b
'''

both_ways = pytest.mark.parametrize("streamed", [False, True])


@pytest.fixture
async def claude():
    async with FakeAnthropic() as fake:
        yield fake


@pytest.fixture
async def gw(start, claude, upstream):
    config = {
        "providers": {
            "anthropic": {"base_url": claude.base_url, "api_key": KEY, "retries": 0},
            "openai": {"base_url": upstream.base_url, "api_key": KEY, "retries": 0},
        },
        "python_tools": ["tools/sums.py"],
        "profiles": {f"adds-{m}": {"model": m, "tools": ["sums.*"]} for m in (OLD, NEW, GPT)},
    }
    return await start(config=config, files={"tools/sums.py": TOOLS})


@pytest.fixture
async def client(gw):
    async with anthropic.AsyncAnthropic(base_url=gw.url, api_key="any", max_retries=0) as client:
        yield client


async def ask(client, model, messages=(HI,), streamed=False, **options):
    options = {"model": model, "messages": messages, "max_tokens": 4000, **options}
    if not streamed:
        return await client.messages.create(**options)
    async with client.messages.stream(**options) as events:
        return await events.get_final_message()


def answered(message):
    ids = [block.id for block in message.content if block.type == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": id, "content": "done"} for id in ids]
    return [{"role": "assistant", "content": message.content}, {"role": "user", "content": results}]


def plain(blocks):
    return [block.model_dump(exclude_none=True, warnings=False) for block in blocks]


@both_ways
@pytest.mark.parametrize("model", [NEW, GPT])
async def test_a_client_tool_turn_on_either_upstream(client, claude, upstream, model, streamed):
    fake = upstream if model == GPT else claude
    calls = [Call("look", {"city": "Oslo"}), Call("look")]
    fake.script(Reply("", calls, "Two places.", input_tokens=30, cached_tokens=20), Reply("Cold."))
    options = {"streamed": streamed, "tools": [LOOK], "system": "Be brief."}
    first = await ask(client, model, **options)
    thinking, *uses = first.content
    assert (thinking.thinking, first.stop_reason) == ("Two places.", "tool_use")
    assert [use.input for use in uses] == [{"city": "Oslo"}, {}]
    usage = first.usage
    assert (usage.input_tokens, usage.cache_read_input_tokens, usage.output_tokens) == (10, 20, 5)
    second = await ask(client, model, [HI, *answered(first)], **options)
    assert (second.content[0].text, second.stop_reason, second.model) == (
        "Cold.",
        "end_turn",
        model,
    )
    assert not fake.refusals


@both_ways
@pytest.mark.parametrize("model", [NEW, GPT])
async def test_server_tools_run_unseen_beside_the_clients(
    client, claude, upstream, model, streamed
):
    fake = upstream if model == GPT else claude
    fake.script(
        Reply("Adding.", [Call("add", {"a": 17, "b": 25})], "First a sum."),
        Reply("Looking.", [Call("add", {"a": 1, "b": 1}), Call("look")], "Then a look."),
        Reply("It is 42."),
    )
    options = {"streamed": streamed, "tools": [LOOK]}
    first = await ask(client, f"adds-{model}", **options)
    assert [block.name for block in first.content if block.type == "tool_use"] == ["look"]
    assert (first.stop_reason, first.usage.output_tokens) == ("tool_use", 10)
    second = await ask(client, f"adds-{model}", [HI, *answered(first)], **options)
    assert second.content[0].text == "It is 42."
    assert '"42"' in json.dumps(fake.last)
    assert not fake.refusals


async def test_a_conversation_goes_on_after_thinking_around_server_tools(client, claude):
    claude.script(
        Reply(calls=[Call("add", {"a": 1, "b": 2})], reasoning="A sum."),
        Reply("Three.", reasoning="Done."),
        Reply("Welcome."),
    )
    first = await ask(client, f"adds-{NEW}")
    history = [HI, {"role": "assistant", "content": first.content}, HI]
    assert (await ask(client, f"adds-{NEW}", history)).content[0].text == "Welcome."
    assert (await client.messages.count_tokens(model=NEW, messages=history)).input_tokens == 1003


async def test_anthropic_gets_everything_that_the_client_sent(gw, claude):
    claude.extra_fields = {"next_years_field"}
    claude.script(Reply("Fine."))
    found = {"type": "search_result", "source": "s", "title": "t", "content": []}
    result = {"type": "tool_result", "tool_use_id": "toolu_1", "status": "completed"}
    body = {
        "model": NEW,
        "max_tokens": 100,
        "system": [{"type": "text", "text": "Rules", "cache_control": MARK}],
        "messages": [
            {"role": "user", "content": [NOTES, PNG, {"type": "next_years_block", "x": [1]}]},
            {
                "role": "assistant",
                "content": [
                    {"type": "redacted_thinking", "data": "xyz"},
                    {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}},
                    {"type": "web_search_tool_result", "tool_use_id": "s1", "content": []},
                    {"type": "text", "text": "They turn.", "citations": [CITATION]},
                    {"type": "tool_use", "id": "toolu_1", "name": "look", "input": {"é": 1.5}},
                ],
            },
            {
                "role": "user",
                "content": [
                    result | {"content": [found, PNG], "is_error": True, "cache_control": MARK},
                    {"type": "text", "text": "Go on."},
                ],
            },
            {"role": "system", "content": [{"type": "text", "text": "Now"}], "clear_at": "never"},
        ],
        "tools": [LOOK | {"defer_loading": True, "strict": False}, SEARCH, {"type": "a_toolset"}],
        "tool_choice": {"type": "auto", "disable_parallel_tool_use": True},
        "thinking": {"type": "adaptive", "display": "omitted"},
        "output_config": {"effort": "max", "format": {"type": "json_schema", "schema": {"x": 1}}},
        "metadata": {"user_id": "u" * 100},
        "stop_sequences": ["END"],
        "next_years_field": {"on": True},
    }
    never = {"mcp_servers": [{"url": "http://127.0.0.1:1"}], "fallbacks": [{"model": OLD}]}
    headers = {"anthropic-beta": "one-2026,two-2027", "x-api-key": "the-clients-own"}
    response = await gw.http.post("/v1/messages?beta=true", json=body | never, headers=headers)
    assert response.status_code == 200, response.text
    assert claude.last == body
    assert claude.headers[-1]["anthropic-beta"] == "one-2026,two-2027"
    assert (
        response.headers["x-agentpier-dropped-params"].replace(" ", "") == "fallbacks,mcp_servers"
    )


async def test_a_marker_on_a_turn_with_thinking_is_kept(client, claude):
    claude.script(Reply(calls=[Call("look")], reasoning="Hm."), Reply("Fine."))
    first = await ask(client, NEW, tools=[LOOK])
    turn, results = answered(first)
    turn["content"] = plain(first.content)
    turn["content"][-1]["cache_control"] = MARK
    await ask(client, NEW, [HI, turn, results], tools=[LOOK])
    assert claude.last["messages"][1]["content"][-1]["cache_control"] == MARK


@both_ways
async def test_the_client_gets_everything_that_anthropic_sent(client, claude, streamed):
    hidden = {"type": "redacted_thinking", "data": "xyz"}
    search = {"type": "server_tool_use", "id": "toolu_1", "name": "look", "input": {"q": "tide"}}
    results = {"type": "web_search_tool_result", "tool_use_id": "toolu_1", "content": []}
    cited = {"type": "text", "text": "They turn.", "citations": [CITATION]}
    content = [hidden, search, results, cited]
    searches = {"web_search_requests": 1, "web_fetch_requests": 0}
    usage = {"input_tokens": 3, "server_tool_use": searches}
    frames = stream(
        block(0, hidden),
        call(1, '{"q":', '"tide"}', type="server_tool_use"),
        block(2, results),
        block(
            3,
            {"type": "text", "text": ""},
            {"type": "citations_delta", "citation": CITATION},
            {"type": "text_delta", "text": "They turn."},
        ),
        stop="pause_turn",
        usage=usage,
    )
    whole = {"content": content, "stop_reason": "pause_turn", "usage": usage}
    claude.script(Raw(frames if streamed else whole))
    message = await ask(client, NEW, streamed=streamed, tools=[SEARCH])
    assert (plain(message.content), message.stop_reason) == (content, "pause_turn")
    assert message.usage.server_tool_use.web_search_requests == 1


async def test_thinking_meant_for_another_claude_is_translated(client, claude):
    claude.default = Reply("Fine.")
    await ask(client, NEW, thinking={"type": "enabled", "budget_tokens": 2000})
    assert claude.last["thinking"]["type"] == "adaptive"
    await ask(client, OLD, thinking={"type": "adaptive"}, output_config={"effort": "low"})
    assert claude.last["thinking"] == {"type": "enabled", "budget_tokens": 2048}
    await ask(client, NEW, thinking={"type": "disabled"})
    assert claude.last["thinking"] == {"type": "between_tools"}
    edits = {"context_management": {"edits": [{"type": "clear_thinking_20251015"}]}}
    await ask(client, OLD, thinking={"type": "adaptive"}, max_tokens=1000, extra_body=edits)
    assert "thinking" not in claude.last


async def test_another_provider_gets_the_nearest_equivalent(gw, upstream):
    upstream.script(Reply("Fine.", finish="length"))
    body = {
        "model": "o4-mini",
        "max_tokens": 20000,
        "system": [{"type": "text", "text": "Rules", "cache_control": MARK}],
        "messages": [{"role": "user", "content": [NOTES, PNG]}],
        "thinking": {"type": "enabled", "budget_tokens": 10000},
        "metadata": {"user_id": "u" * 100},
    }
    response = await gw.http.post("/v1/messages", json=body)
    assert response.json()["stop_reason"] == "max_tokens"
    assert response.headers["x-agentpier-dropped-params"] == "cache_control, messages.citations"
    assert (upstream.last["reasoning_effort"], len(upstream.last["user"])) == ("medium", 64)
    assert upstream.last["messages"][1]["content"] == [
        {"type": "text", "text": "Tides turn."},
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}},
    ]


@pytest.mark.parametrize("model", [NEW, GPT])
async def test_typed_output(client, claude, upstream, model):
    class City(BaseModel):
        name: str

    fake = upstream if model == GPT else claude
    fake.script(Reply('{"name": "Oslo"}'))
    options = {"model": model, "messages": [HI], "max_tokens": 50, "output_format": City}
    assert (await client.messages.parse(**options)).parsed_output == City(name="Oslo")
    assert '"required": ["name"]' in json.dumps(fake.last)


async def test_interleaved_calls_arrive_as_whole_blocks(client, upstream):
    def piece(index, arguments, **opening):
        function = {"name": "look" if opening else None, "arguments": arguments}
        calls = [{"index": index, "function": function, **opening}]
        return sse({"choices": [{"delta": {"tool_calls": calls}}]})

    pieces = [piece(0, '{"n"', id="a"), piece(1, '{"n"', id="b"), piece(0, ":0}"), piece(1, ":1}")]
    upstream.script(Raw(b"".join([*pieces, sse({"choices": [{"finish_reason": "tool_calls"}]})])))
    message = await ask(client, GPT, streamed=True, tools=[LOOK])
    assert [(use.id, use.input) for use in message.content] == [("a", {"n": 0}), ("b", {"n": 1})]


async def test_tokens_are_counted_by_anthropic_or_else_estimated(client, claude, upstream):
    options = {"messages": [{"role": "user", "content": "word " * 800}], "system": "Rules"}
    counted = await client.messages.count_tokens(model=f"adds-{NEW}", tools=[LOOK], **options)
    assert counted.input_tokens == 1004
    assert [tool["name"] for tool in claude.last["tools"]] == ["look", "add"]
    estimated = await client.messages.count_tokens(model=GPT, **options)
    assert 900 < estimated.input_tokens < 1100
    assert not upstream.requests
    with pytest.raises(anthropic.NotFoundError):
        await client.messages.count_tokens(model="no-such-model", **options)


async def test_errors_come_in_anthropics_envelope(client, claude):
    claude.script(Failure(429, "Slow down.", {"retry-after": "7"}), Failure(529, "Overloaded"))
    with pytest.raises(anthropic.RateLimitError) as limited:
        await ask(client, NEW)
    assert limited.value.response.headers["retry-after"] == "7"
    assert limited.value.body["error"]["type"] == "rate_limit_error"
    with pytest.raises(anthropic.APIStatusError) as overloaded:
        await ask(client, OLD, streamed=True)
    assert overloaded.value.body["error"]["type"] == "overloaded_error"


async def test_the_sdk_raises_on_a_stream_that_breaks(client, upstream):
    upstream.script(Reply("One two three", cut_after=3))
    with pytest.raises(anthropic.APIStatusError) as caught:
        await ask(client, GPT, streamed=True)
    assert caught.value.body["error"]["code"] == "upstream_incomplete"


async def test_bad_input_is_a_400_that_names_the_field(gw):
    def saying(*blocks):
        return {"messages": [{"role": "user", "content": list(blocks)}]}

    result = {"type": "tool_result", "tool_use_id": "a"}
    for fields, words in [
        ({"messages": []}, "`messages`"),
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        ({"messages": [{"role": "tool", "content": "x"}]}, "messages[0].role"),
        (saying({"type": "text"}), "content[0].text"),
        (saying({"type": "image", "source": "x"}), "content[0].source"),
        (saying({"type": "image", "source": {"type": "base64"}}), "source.media_type"),
        (saying({"type": "document", "source": {"type": "url"}}), "source.url"),
        (saying({"type": "tool_use", "id": "a", "name": "b", "input": {}}), "assistant"),
        (saying(result | {"content": [result]}), "content[0].content[0]"),
        (saying(result | {"content": [7]}), "content[0].content[0]"),
        ({"system": [PNG]}, "system[0].text"),
        ({"max_tokens": "many"}, "max_tokens"),
        ({"thinking": True}, "thinking"),
        ({"tools": [{"name": "bare"}]}, "tools[0]"),
        ({"tool_choice": {"type": "tool"}}, "tool_choice.name"),
    ]:
        body = {"model": NEW, "max_tokens": 5, "messages": [HI], **fields}
        response = await gw.http.post("/v1/messages", json=body)
        error = response.json()["error"]
        assert (response.status_code, error["type"]) == (400, "invalid_request_error")
        assert words in error["message"]


async def test_claude_code_completes_a_tool_turn_on_an_openai_upstream(gw, upstream, tmp_path):
    home = tmp_path / "claude-home"
    home.mkdir()
    note = home / "note.txt"
    note.write_text("The tide turns at noon.")

    def model(body):
        if not any(message["role"] == "tool" for message in body["messages"]):
            return Reply(calls=[Call("Read", {"file_path": str(note)})], reasoning="Read it.")
        return Reply("At noon." if "tide turns" in json.dumps(body) else "The note was lost.")

    upstream.default = model
    outcome = await ask_as_client(home, gw.url, "made-up", GPT, "When?")
    assert (outcome["result"], outcome["is_error"], outcome["num_turns"]) == ("At noon.", False, 2)
    assert not upstream.refusals
