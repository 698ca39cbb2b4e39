"""A run's memo must never change what a provider is sent, only how soon."""

from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from agentpier.core.errors import InvalidRequest
from agentpier.core.messages import Image, Message, Native, Reasoning, Text, ToolCall, ToolResult
from agentpier.core.models import ModelInfo
from agentpier.core.request import JsonFormat, Request, Tool
from agentpier.formats.anthropic import provider_request as anthropic
from agentpier.formats.anthropic.thinking import forget_thinking
from agentpier.formats.chat import provider_request as chat
from agentpier.formats.fitting import fit
from agentpier.formats.gemini import provider_request as gemini
from agentpier.formats.ollama import provider_request as ollama
from agentpier.formats.responses import provider_request as responses
from agentpier.providers.catalogue import entry
from agentpier.providers.vendors import VENDORS
from tests.support.as_sent import as_sent


def with_quirks(encode, vendor):
    return lambda request, model, dropped: encode(request, model, VENDORS[vendor].quirks, dropped)


CLAUDES = [ModelInfo(name, entry(name)) for name in ("claude-haiku-4-5", "claude-sonnet-5-5")]
ANY_MODEL = ModelInfo("m")
TARGETS = [
    *[("anthropic", "anthropic", model, anthropic.encode_request) for model in CLAUDES],
    ("mistral", "openai", ANY_MODEL, with_quirks(chat.encode_request, "mistral")),
    ("deepseek", "openai", ANY_MODEL, with_quirks(chat.encode_request, "deepseek")),
    ("openai", "openai-responses", ANY_MODEL, with_quirks(responses.encode_request, "openai")),
    ("google", "google", ANY_MODEL, gemini.encode_request),
    ("ollama", "ollama", ANY_MODEL, ollama.encode_request),
]

MARKS = st.sampled_from([None, None, {"type": "ephemeral"}])
IDS = st.sampled_from(["a", "b", "a_1"])
TEXTS = st.builds(Text, st.sampled_from(["", "Hi "]), cache=MARKS)
IMAGE = st.just(Image("data:image/png;base64,iVBORw0KGg"))
THOUGHT = st.just(Reasoning("Hm", native=Native("anthropic", {"signature": "s"})))
CALLS = st.builds(ToolCall, IDS, st.just("f"), st.sampled_from(["{", '{"a": 1}']))
RESULTS = st.builds(ToolResult, IDS, st.lists(TEXTS | IMAGE, max_size=2), cache=MARKS)
ANSWERS = st.builds(
    Message,
    st.just("assistant"),
    st.lists(THOUGHT | TEXTS | CALLS, max_size=3),
    origin=st.sampled_from([None, "anthropic"]),
)
OTHERS = st.builds(Message, st.just("tool"), st.lists(RESULTS, min_size=1, max_size=2)) | st.builds(
    Message, st.sampled_from(["system", "user"]), st.lists(TEXTS, max_size=2)
)
NEWS = st.tuples(ANSWERS, OTHERS).map(list) | st.lists(ANSWERS | OTHERS, max_size=3)
EVENTS = st.sampled_from([None, None, None, "fallback", "edit", "new tool", "stale thinking"])
REQUESTS = st.builds(
    Request,
    messages=st.lists(ANSWERS | OTHERS, min_size=1, max_size=4),
    tools=st.lists(st.builds(Tool, st.just("f"), cache=MARKS), max_size=2),
    params=st.sampled_from([{}, {"reasoning_effort": "low"}]),
    response_format=st.sampled_from([None, JsonFormat()]),
)


def translate(request, target):
    provider, wire, model, encode = target
    dropped = set()
    return encode(fit(request, model, provider, wire, dropped), model, dropped), dropped


@pytest.mark.parametrize("first", range(len(TARGETS)))
@settings(max_examples=40)
@given(REQUESTS, st.lists(st.tuples(NEWS, EVENTS), min_size=2, max_size=5))
def test_each_turn_equals_a_fresh_translation(first, request_, turns):
    request, position = replace(request_, memo={}), first
    for news, event in [([], None), *turns]:
        messages = request.messages + news
        if event == "edit":
            messages[0] = Message("user", [Text("In short…")])
        tools = [*request.tools, Tool("g")] if event == "new tool" else request.tools
        position = (position + (event == "fallback")) % len(TARGETS)
        request = replace(request, messages=messages, tools=tools)
        original = deepcopy(replace(request, memo=None))

        body, dropped = translate(request, TARGETS[position])
        fresh, freshly_dropped = translate(original, TARGETS[position])
        assert (as_sent(body), dropped) == (as_sent(fresh), freshly_dropped)
        assert replace(request, memo=None) == original
        if event == "stale thinking" and TARGETS[position][1] == "anthropic":
            forget_thinking(body, dropped)


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target[0])
def test_a_later_turn_does_not_read_the_earlier_ones_again(target):
    question, tool = Text("Original question"), Tool("f", "Original description")
    request = Request(messages=[Message("user", [question])], tools=[tool], memo={})
    translate(request, target)
    question.text = tool.description = "Changed behind the memo's back"
    turn = [
        Message("assistant", [ToolCall("a", "f", "{}")]),
        Message("tool", [ToolResult("a", [])]),
    ]
    sent = str(translate(replace(request, messages=request.messages + turn), target)[0])
    assert sent.count("Original") == 2
    assert "Changed" not in sent


def test_the_arguments_of_all_calls_share_one_limit_where_they_are_parsed():
    arguments = '{"a":[%s]}' % ",".join(["[]"] * 10_000)  # noqa: UP031
    calls = [ToolCall(str(n), "f", arguments) for n in range(60)]
    request = Request(messages=[Message("assistant", calls)])
    fit(request, ANY_MODEL, "openai", "openai", set())
    with pytest.raises(InvalidRequest, match="500,000 JSON values"):
        fit(request, ANY_MODEL, "google", "google", set())
