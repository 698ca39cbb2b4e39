import pytest

from agentpier.core.errors import Unsupported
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
from agentpier.core.models import ModelInfo
from agentpier.core.request import ForcedTool, JsonFormat, Request, Tool
from agentpier.formats.chat.quirks import Quirks
from agentpier.formats.responses.choosing import needs_responses
from agentpier.formats.responses.provider_request import encode_request
from agentpier.providers.catalogue import entry
from tests.support.openai_spec import assert_valid

HELLO = [Message("user", [Text("Hello")])]
PDF = "data:application/pdf;base64,JVBERi0="
PNG = "data:image/png;base64,iVBORw=="


def model(name):
    return ModelInfo(name, {"supports_reasoning": False} | entry(name))


def encoded(name="gpt-5", messages=HELLO, **fields):
    dropped = set()
    body = encode_request(Request(messages=messages, **fields), model(name), Quirks(), dropped)
    return body, dropped


def own(**fields):
    return Native("responses", fields)


THOUGHT = Reasoning("", native=own(type="reasoning", id="rs_1", summary=[], encrypted_content="x"))


@pytest.mark.parametrize(
    ("name", "has_tools", "effort", "expected"),
    [
        ("gpt-5-codex", False, None, True),
        ("computer-use-preview", False, None, True),
        ("gpt-4o", True, "high", False),
        ("gpt-5.2", True, "high", False),
        ("gpt-5.4", True, None, False),
        ("gpt-5.4", True, "low", True),
        ("gpt-5.4", False, "low", False),
        ("gpt-6-luna", True, None, True),
        ("gpt-6-luna", True, "none", False),
        ("gpt-6.3-astra", True, "none", True),
        ("gpt-6-luna", False, None, False),
        ("gpt-6-luna", False, "max", True),
    ],
)
def test_responses_is_used_only_where_chat_would_refuse(name, has_tools, effort, expected):
    params = {"reasoning_effort": effort} if effort else {}
    request = Request(messages=HELLO, tools=[Tool("f")] * has_tools, params=params)
    assert needs_responses(model(name), request) is expected


def test_a_request_for_summaries_needs_responses():
    request = Request(messages=HELLO, verbatim=own(reasoning={"summary": "auto"}))
    assert needs_responses(model("gpt-5"), request)
    assert not needs_responses(model("gpt-4o"), request)


def test_parameters_take_their_responses_spelling_or_are_reported():
    params = {
        "max_tokens": 1, "reasoning_effort": "low", "verbosity": "low", "stop": ["x"], "n": 1,
        "temperature": 0.2, "seed": 1, "parallel_tool_calls": False,
    }  # fmt: skip
    body, dropped = encoded(params=params)
    assert dropped == {"temperature", "seed"}
    assert body == {
        "model": "gpt-5",
        "input": [{"type": "message", "role": "user", "content": "Hello"}],
        "max_output_tokens": 16,
        "reasoning": {"effort": "low", "summary": "auto"},
        "text": {"verbosity": "low"},
        "include": ["reasoning.encrypted_content"],
        "store": False,
    }


def test_a_model_that_cannot_reason_is_asked_for_no_reasoning():
    params = {"reasoning_effort": "low", "logprobs": True, "top_logprobs": 2}
    body, dropped = encoded("gpt-4o", params=params, verbatim=own(reasoning={"summary": "auto"}))
    assert dropped == {"reasoning_effort", "reasoning"}
    assert "reasoning" not in body
    assert (body["include"], body["top_logprobs"]) == (["message.output_text.logprobs"], 2)


def test_profile_options_fill_in_and_are_never_changed():
    options = {"reasoning": {"summary": "detailed"}, "service_tier": "flex", "include": ["a"]}
    body, _ = encoded(params={"reasoning_effort": "high"}, options=options)
    assert body["reasoning"] == {"effort": "high", "summary": "detailed"}
    assert (body["service_tier"], body["include"]) == ("flex", ["a", "reasoning.encrypted_content"])
    assert (options["include"], options["reasoning"]) == (["a"], {"summary": "detailed"})


def test_a_chat_client_keeps_the_fields_that_both_apis_have():
    native = Native("chat", {"prompt_cache_key": "k", "store": True, "api_base": "elsewhere"})
    body, dropped = encoded(native=native)
    assert (body["prompt_cache_key"], body["store"]) == ("k", False)
    assert dropped == {"store", "api_base"}


def test_tools_are_strict_only_on_request():
    body, _ = encoded(tools=[Tool("a"), Tool("b", strict=True)], tool_choice=ForcedTool("b"))
    assert [tool["strict"] for tool in body["tools"]] == [False, True]
    assert body["tool_choice"] == {"type": "function", "name": "b"}


def test_attachments_keep_their_place_in_messages_and_results():
    messages = [
        Message("user", [Image(PNG), File(PDF), File("https://example.com/a.pdf")]),
        Message("assistant", [ToolCall("a.b", "look", "")]),
        Message("tool", [ToolResult("a.b", [Text("Here"), Image(PNG, "low")])]),
    ]
    question, call, result = encoded(messages=messages)[0]["input"]
    assert question["content"] == [
        {"type": "input_image", "image_url": PNG, "detail": "auto"},
        {"type": "input_file", "file_data": PDF, "filename": "document.pdf"},
        {"type": "input_file", "file_url": "https://example.com/a.pdf"},
    ]
    assert (call["arguments"], call["call_id"]) == ("{}", result["call_id"])
    assert [part["type"] for part in result["output"]] == ["input_text", "input_image"]


@pytest.mark.parametrize(
    ("blocks", "expected"),
    [
        ([THOUGHT, ToolCall("c", "f", "{}", native=own(id="fc_1"))], ["rs_1", "fc_1"]),
        ([THOUGHT, Text("Cut short")], [None, None]),
        ([Text("Alone", native=own(id="msg_1"))], [None]),
        ([THOUGHT], []),
        ([Reasoning("Unsigned"), Reasoning("", native=Native("anthropic", {"a": 1}))], []),
    ],
)
def test_a_turn_keeps_its_ids_only_when_it_is_whole(blocks, expected):
    body, _ = encoded(messages=[Message("assistant", blocks)])
    assert [item.get("id") for item in body["input"]] == expected


@pytest.mark.parametrize(
    "fields",
    [
        {"params": {"n": 2}},
        {"messages": [Message("user", [Opaque(native=Native("chat", {"type": "input_audio"}))])]},
    ],
)
def test_a_missing_feature_is_refused(fields):
    with pytest.raises(Unsupported):
        encoded(**fields)


def test_a_full_request_is_valid_by_the_spec():
    messages = [
        Message("developer", [Text("Be brief.")]),
        Message("assistant", [Text("Hello")]),
        Message("user", [Text("Look")]),
        Message("assistant", [THOUGHT, Text("Yes", native=own(id="msg_1", phase="commentary"))]),
        Message("assistant", [ToolCall("c", "f", "{}")]),
        Message("tool", [ToolResult("c", [Image(PNG), File(PDF)])]),
    ]
    body, _ = encoded(
        messages=messages,
        tools=[Tool("f")],
        tool_choice="required",
        response_format=JsonFormat({"type": "object"}),
        params={"reasoning_effort": "low", "max_tokens": 99},
    )
    assert_valid(body, "CreateResponse")


@pytest.mark.parametrize(("url", "is_needed"), [("https://a.test/b.pdf", True), ("data:,", False)])
def test_a_file_by_its_address_needs_responses(url, is_needed):
    request = Request(messages=[Message("user", [File(url)])])
    assert needs_responses(ModelInfo("gpt-4o"), request) == is_needed
