"""Any history must suit the strictest server, whole, and begin as the last request did."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentpier.config.schema import Config
from agentpier.core.messages import (
    File,
    Image,
    Message,
    Native,
    Opaque,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from agentpier.core.request import Request, Tool
from agentpier.formats.chat.provider_request import encode_request
from agentpier.formats.fitting import fit
from agentpier.providers.catalogue import describe
from agentpier.providers.spec import ProviderSpec
from agentpier.providers.vendors import COMPATIBLE, VENDORS
from tests.support.fake_openai import FakeOpenAI

TEXT_ONLY = Config(capabilities={"qwen": {"supports_vision": False}})
MODELS = {
    "local": "qwen",
    "mistral": "mistral-small-latest",
    "deepseek": "deepseek-v4-pro",
    "groq": "openai/gpt-oss-20b",
    "openai": "gpt-4o",
}

IDS = st.sampled_from("ab")
MARKS = st.sampled_from([None, {"type": "ephemeral"}])
TEXTS = st.builds(Text, st.uuids().map(str) | st.just(""), cache=MARKS)
FOREIGN = st.just(Opaque(native=Native("anthropic", {"type": "new_thing"})))
MEDIA = st.sampled_from([Image("data:image/png;base64,AAAA"), File("data:audio/ogg;base64,AAAA")])
CALLS = st.builds(ToolCall, IDS, st.just("f"), st.sampled_from(["", "{}", "[1]", '{"a": "b"c"}']))
RESULTS = st.builds(ToolResult, IDS, st.lists(TEXTS | MEDIA | FOREIGN, max_size=2))
MESSAGES = st.one_of(
    st.builds(Message, st.sampled_from(["system", "developer"]), st.lists(TEXTS, max_size=2)),
    st.builds(Message, st.just("user"), st.lists(TEXTS | MEDIA | FOREIGN, max_size=3)),
    st.builds(Message, st.just("tool"), st.lists(RESULTS, min_size=1, max_size=2)),
    st.builds(
        Message,
        st.just("assistant"),
        st.lists(TEXTS | CALLS | FOREIGN | st.just(Reasoning("Hm")), max_size=3),
    ),
)
HISTORIES = st.lists(MESSAGES, min_size=1, max_size=7)
QUESTION, ANSWER = Message("user", [Text("Well?")]), Message("assistant", [Text("Yes.")])


class Unkeyed:
    headers = {}


def sent(vendor, messages, memo=None):
    known = VENDORS.get(vendor, COMPATIBLE)
    spec = ProviderSpec(name=vendor, wire="openai", vendor=known, endpoints=())
    model = describe(spec, MODELS[vendor], TEXT_ONLY)
    # Claude Code's latest message is never refused for its media.
    request = Request(messages=messages, tools=[Tool("f")], keeps_format="anthropic", memo=memo)
    body = encode_request(fit(request, model, vendor, "openai", set()), model, known.quirks, set())
    FakeOpenAI(vendor, key=None).check(Unkeyed, body)
    return list(body["messages"])


def texts_in(blocks):
    for block in blocks:
        if type(block) is ToolResult:
            yield from texts_in(block.content)
        elif type(block) is Text:
            yield block.text


@pytest.mark.parametrize("vendor", MODELS)
@settings(max_examples=60)
@given(HISTORIES)
def test_any_history_is_accepted_and_loses_no_text(vendor, messages):
    body = json.dumps(sent(vendor, messages))
    assert all(text in body for message in messages for text in texts_in(message.content))


@settings(max_examples=80)
@given(HISTORIES, HISTORIES)
def test_the_next_request_begins_as_this_one_did_with_or_without_the_memo(earlier, later):
    earlier, memo = [*earlier, QUESTION], {}
    first, whole = sent("local", earlier, memo), [*earlier, ANSWER, *later]
    second = sent("local", whole)
    assert second[: len(first)] == first
    assert sent("local", whole, memo) == second


def test_a_reminder_joins_the_result_but_the_users_words_get_a_turn():
    turn = [
        QUESTION,
        Message("assistant", [ToolCall("a", "f", "{}")]),
        Message("tool", [ToolResult("a", [Text("Seen")])]),
    ]
    *_, result = sent("local", [*turn, Message("system", [Text("Be brief.")])])
    assert result["content"] == "Seen\n<system-reminder>\nBe brief.\n</system-reminder>"
    roles = [message["role"] for message in sent("local", [*turn, QUESTION])]
    assert roles == ["user", "assistant", "tool", "assistant", "user"]


def test_openai_gets_the_order_as_it_was_sent():
    roles = ["system", "developer", "user", "user", "system"]
    messages = [Message(role, [Text("Hi")]) for role in roles]
    assert [message["role"] for message in sent("openai", messages)] == roles
