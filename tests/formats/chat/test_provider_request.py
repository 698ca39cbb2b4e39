"""What each vendor is sent, checked by a fake that has that vendor's rules."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentpier.config.schema import Config
from agentpier.core.errors import Unsupported
from agentpier.core.messages import (
    File,
    Image,
    Message,
    Native,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from agentpier.core.request import ForcedTool, JsonFormat, Request, Tool
from agentpier.formats.chat.provider_request import encode_request
from agentpier.formats.fitting import fit
from agentpier.providers.catalogue import describe
from agentpier.providers.spec import ProviderSpec
from agentpier.providers.vendors import VENDORS
from tests.support.fake_openai import FakeOpenAI

HI = Message("user", [Text("Hi")])
TOOLS = [Tool("look", parameters={"type": "object", "properties": {}})]
PDF = "data:application/pdf;base64,JVBERg=="


class Unkeyed:
    headers = {}


def encoded(vendor, model=None, messages=(HI,), **fields):
    model, dropped = model or VENDORS[vendor].tiers[1], set()
    spec = ProviderSpec(name=vendor, wire="openai", vendor=VENDORS[vendor], endpoints=())
    info = describe(spec, model, Config())
    request = fit(Request(messages=list(messages), **fields), info, vendor, "openai", dropped)
    body = encode_request(request, info, VENDORS[vendor].quirks, dropped)
    FakeOpenAI(vendor, key=None).check(Unkeyed, body)
    return body, dropped


def tool_turn(*before, ids=("call_1",), result=None):
    calls = [ToolCall(id, "look", "") for id in ids]
    results = [ToolResult(id, result or [Text("Seen")]) for id in ids]
    return [HI, Message("assistant", [*before, *calls]), Message("tool", results)]


def test_a_plain_request_has_nothing_unset():
    body, dropped = encoded("openai", "gpt-4o")
    assert body == {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]}
    assert not dropped


def test_a_reasoning_model_gets_max_completion_tokens_and_no_temperature():
    body, dropped = encoded("openai", "gpt-5", params={"max_tokens": 9, "temperature": 0.2})
    assert (body["max_completion_tokens"], dropped) == (9, {"temperature"})


def test_other_models_keep_their_parameters():
    params = {"max_tokens": 9, "temperature": 0.2, "stop": ["x"]}
    body, dropped = encoded("openai", "gpt-4o", params=params)
    assert params.items() <= body.items()
    assert not dropped


@pytest.mark.parametrize(
    ("vendor", "model", "kept"),
    [("openai", "gpt-4o", 4), ("groq", None, 4), ("deepseek", None, 16), ("openai", "qwen3", 20)],
)
def test_stop_sequences_past_a_vendors_limit_are_left_out_and_reported(vendor, model, kept):
    stop = [f"end{number}" for number in range(20)]
    body, dropped = encoded(vendor, model, params={"stop": stop})
    assert (body["stop"], "stop" in dropped) == (stop[:kept], kept < 20)


def test_a_forced_tool_and_empty_arguments_in_history():
    body, _ = encoded("openai", messages=tool_turn(), tools=TOOLS, tool_choice=ForcedTool("look"))
    assert body["tool_choice"] == {"type": "function", "function": {"name": "look"}}
    assert body["messages"][1]["tool_calls"][0]["function"]["arguments"] == "{}"


def test_a_tools_image_follows_as_the_users():
    image = Image("data:image/png;base64,AAAA")
    body, _ = encoded("openai", messages=tool_turn(result=[Text("Seen"), image]))
    assert body["messages"][3]["content"][-1]["image_url"] == {"url": image.url}


def test_unknown_fields_pass_but_none_that_names_an_address():
    native = Native("chat", {"min_p": 0.1, "api_base": "http://127.0.0.1:1"})
    body, dropped = encoded("openai", native=native, options={"service_tier": "flex"})
    assert (body["min_p"], body["service_tier"], dropped) == (0.1, "flex", {"api_base"})
    assert "api_base" not in body


def test_deepseek_gets_its_reasoning_back_although_nobody_asked_for_thinking():
    body, _ = encoded("deepseek", messages=tool_turn(Reasoning("Hm")), tools=TOOLS)
    assert body["messages"][1]["reasoning_content"] == "Hm"


def test_deepseek_keeps_thinking_when_past_reasoning_is_gone():
    messages = [*tool_turn(), Message("assistant", [Text("Done")]), HI]
    params = {"reasoning_effort": "high"}
    body, dropped = encoded("deepseek", messages=messages, tools=TOOLS, params=params)
    assert (body["reasoning_effort"], dropped) == ("high", set())
    assert "thinking" not in body
    assert [m["reasoning_content"] for m in body["messages"] if m["role"] == "assistant"] == [
        "",
        "",
    ]


def test_deepseek_stops_thinking_when_told_to():
    body, dropped = encoded("deepseek", params={"reasoning_effort": "none"})
    assert (body["thinking"], dropped) == ({"type": "disabled"}, set())
    assert "reasoning_effort" not in body


def test_reasoning_goes_only_to_vendors_that_take_it():
    body, _ = encoded("openai", messages=tool_turn(Reasoning("Hm")))
    assert "Hm" not in str(body)


def test_openrouter_gets_signed_reasoning_unchanged():
    fields = {"reasoning_details": [{"type": "reasoning.text", "text": "Hm", "signature": "s"}]}
    body, _ = encoded(
        "openrouter", messages=tool_turn(Reasoning("Hm", native=Native("chat", fields)))
    )
    assert fields.items() <= body["messages"][1].items()


@given(st.sets(st.text(min_size=1), min_size=1, max_size=6))
def test_call_ids_fit_each_vendor_and_stay_distinct(ids):
    for vendor, pattern in (("mistral", r"[A-Za-z0-9]{9}"), ("openai", r"[A-Za-z0-9_-]{1,40}")):
        _, turn, *results = encoded(vendor, messages=tool_turn(ids=ids))[0]["messages"]
        sent = [call["id"] for call in turn["tool_calls"]]
        assert sent == [result["tool_call_id"] for result in results]
        assert len({id for id in sent if re.fullmatch(pattern, id)}) == len(ids)


def test_mistral_gets_only_fields_that_it_knows():
    body, dropped = encoded(
        "mistral",
        messages=[*tool_turn(Reasoning("Hm")), Message("user", [File(PDF, "a.pdf")])],
        params={"seed": 1, "user": "u"},
        native=Native("chat", {"store": False}),
        stream=True,
    )
    assert (body["random_seed"], dropped) == (1, {"user", "store"})
    assert body["messages"][1]["content"][0]["thinking"] == [{"type": "text", "text": "Hm"}]
    document = {"type": "document_url", "document_url": PDF, "document_name": "a.pdf"}
    assert body["messages"][-1]["content"] == [document]


@pytest.mark.parametrize(
    ("vendor", "fields"),
    [
        ("groq", {"params": {"n": 2}}),
        ("deepseek", {"response_format": JsonFormat({"type": "object", "properties": {}})}),
    ],
)
def test_a_feature_that_the_vendor_lacks_is_refused(vendor, fields):
    with pytest.raises(Unsupported):
        encoded(vendor, **fields)


@pytest.mark.parametrize(("vendor", "is_kept"), [("openrouter", True), ("openai", False)])
def test_a_cache_marker_goes_where_it_means_something(vendor, is_kept):
    marked = Message("user", [Text("Hi", cache={"type": "ephemeral"})])
    assert ("cache_control" in str(encoded(vendor, messages=[marked])[0])) == is_kept
