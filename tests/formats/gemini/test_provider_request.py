"""What Gemini is sent, checked by a fake that has Google's rules."""

from copy import deepcopy

import pytest
from aiohttp.test_utils import make_mocked_request
from hypothesis import given
from hypothesis import strategies as st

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
from agentpier.formats.gemini.provider_request import encode_request
from agentpier.formats.history import repair
from agentpier.providers.catalogue import listed
from tests.support.as_sent import as_sent
from tests.support.fake_gemini import UNSIGNED, FakeGemini

HI = Message("user", [Text("Hi")])
PNG = Image("data:image/png;base64,AAAA")
SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "properties": {
        "additionalProperties": {"type": "object", "additionalProperties": False},
        "sizes": {"type": "array", "minItems": 1, "maxItems": 3, "items": {"exclusiveMinimum": 0}},
    },
}
SHOWN = {"includeThoughts": True}
TOOLS = [Tool("look", "Looks.", SCHEMA)]


def encoded(messages=(HI,), model="gemini-2.5-flash", **fields):
    request, dropped = Request(messages=repair(list(messages), "google"), **fields), set()
    body = as_sent(encode_request(request, ModelInfo(model, listed("gemini", model)), dropped))
    FakeGemini(key=None).check(make_mocked_request("POST", "/", match_info={"model": model}), body)
    return body, dropped


def test_a_plain_request_has_nothing_unset():
    assert encoded() == ({"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}, set())


def test_only_leading_instructions_are_hoisted():
    roles = ("system", "developer", "user", "assistant", "system", "user")
    body, _ = encoded(Message(role, [Text(str(n))]) for n, role in enumerate(roles))
    assert body["systemInstruction"] == {"parts": [{"text": "0"}, {"text": "1"}]}
    turns = [[part["text"] for part in content["parts"]] for content in body["contents"]]
    assert turns == [["2"], ["3"], ["4", "5"]]


def test_schemas_go_unchanged_in_the_fields_that_take_json_schema():
    body, _ = encoded(tools=TOOLS, response_format=JsonFormat(SCHEMA))
    assert body["tools"][0]["functionDeclarations"][0]["parametersJsonSchema"] == SCHEMA
    assert body["generationConfig"]["responseJsonSchema"] == SCHEMA


@pytest.mark.parametrize(
    ("choice", "config"),
    [
        ("auto", {"mode": "AUTO"}),
        ("none", {"mode": "NONE"}),
        ("required", {"mode": "ANY"}),
        (ForcedTool("look"), {"mode": "ANY", "allowedFunctionNames": ["look"]}),
    ],
)
def test_tool_choice(choice, config):
    assert (
        encoded(tools=TOOLS, tool_choice=choice)[0]["toolConfig"]["functionCallingConfig"] == config
    )


def test_results_are_one_turn_in_call_order_after_calls_with_a_stand_in_signature():
    turn = Message("assistant", [Text(""), ToolCall("1", "a", ""), ToolCall("2", "b", '{"x":1}')])
    second, first = (
        ToolResult("2", [Text("No")], is_error=True),
        ToolResult("1", [Text("Yes"), PNG]),
    )
    body, _ = encoded([HI, turn, Message("tool", [second]), Message("tool", [first])])
    _, calls, responses, attached = (content["parts"] for content in body["contents"])
    assert [part.get("thoughtSignature") for part in calls] == [UNSIGNED, None]
    assert [part["functionResponse"] for part in responses] == [
        {"name": "a", "response": {"output": "Yes"}},
        {"name": "b", "response": {"error": "No"}},
    ]
    assert attached[-1]["inlineData"]["mimeType"] == "image/png"


@pytest.mark.parametrize(
    ("block", "kind", "media_type"),
    [
        (PNG, "inlineData", "image/png"),
        (File("data:application/pdf;base64,AAAA"), "inlineData", "application/pdf"),
        (Image("https://example.com/a.PNG?size=1.5"), "fileData", "image/png"),
        (Image("https://example.com/a.webp"), "fileData", "image/webp"),
        (Image("https://example.com"), "fileData", "image/jpeg"),
        (
            Opaque(native=Native("chat", {"input_audio": {"format": "wav", "data": "AAAA"}})),
            "inlineData",
            "audio/wav",
        ),
    ],
)
def test_media(block, kind, media_type):
    [part] = encoded([Message("user", [block])])[0]["contents"][0]["parts"]
    assert part[kind]["mimeType"] == media_type


@pytest.mark.parametrize(
    "block", [File(file_id="file-1"), Opaque(native=Native("chat", {"type": "smell"}))]
)
def test_content_that_gemini_cannot_take_is_refused(block):
    with pytest.raises(Unsupported):
        encoded([Message("user", [block])])


def test_parameters_are_renamed_or_reported():
    kept = {
        "temperature": 0,
        "max_tokens": 9,
        "stop": ["x"],
        "n": 2,
        "logprobs": True,
        "top_logprobs": 3,
    }
    refused = {"presence_penalty": 1, "seed": 2**40, "user": "u", "parallel_tool_calls": False}
    body, dropped = encoded(params=kept | refused, native=Native("chat", {"store": True}))
    assert dropped == {*refused, "store"}
    assert body["generationConfig"] == {
        "temperature": 0, "maxOutputTokens": 9, "stopSequences": ["x"], "candidateCount": 2,
        "responseLogprobs": True, "logprobs": 3,
    }  # fmt: skip


def test_the_catalogue_says_which_models_refuse_sampling_and_logprobs():
    params = {"temperature": 0, "logprobs": True}
    assert encoded(model="gemini-3.8-flash", params=params)[1] == params.keys()


@pytest.mark.parametrize(
    ("model", "effort", "thinking", "is_reported"),
    [
        ("gemini-2.5-flash", "medium", {"thinkingBudget": 8192, **SHOWN}, False),
        ("gemini-2.5-flash", "none", {"thinkingBudget": 0}, False),
        ("gemini-2.5-pro", "none", {"thinkingBudget": 128}, True),
        ("gemini-3.5-flash", "minimal", {"thinkingLevel": "minimal", **SHOWN}, False),
        ("gemini-3.1-pro-preview", "minimal", {"thinkingLevel": "low", **SHOWN}, False),
        ("gemini-3.1-pro-preview", "none", {"thinkingLevel": "low"}, True),
        ("gemini-3.8-flash", "max", {"thinkingLevel": "high", **SHOWN}, False),
        ("gemini-4-neon", "xhigh", {"thinkingLevel": "xhigh", **SHOWN}, False),
        ("gemini-3.8-flash", "heroic", None, True),
    ],
)  # fmt: skip
def test_reasoning_effort_becomes_the_nearest_that_the_model_has(
    model, effort, thinking, is_reported
):
    body, dropped = encoded(model=model, params={"reasoning_effort": effort})
    assert body.get("generationConfig", {}).get("thinkingConfig") == thinking
    assert bool(dropped) == is_reported


def test_a_profiles_options_fill_in_without_clashing_or_being_changed():
    options = {
        "safety_settings": [{"threshold": "OFF"}],
        "tools": [{"googleSearch": {}}],
        "toolConfig": {"includeServerSideToolInvocations": True},
        "media_resolution": "MEDIA_RESOLUTION_LOW",
        "generationConfig": {"top_k": 5, "seed": 1, "thinkingConfig": {"thinkingBudget": 512}},
    }
    before, params = deepcopy(options), {"reasoning_effort": "low", "top_k": 7}
    body, _ = encoded(model="gemini-3.5-flash", tools=TOOLS, params=params, options=options)
    assert (body["safetySettings"], body["tools"][1]) == (
        [{"threshold": "OFF"}],
        {"googleSearch": {}},
    )
    assert body["generationConfig"] == {
        "topK": 7,
        "seed": 1,
        "mediaResolution": "MEDIA_RESOLUTION_LOW",
        "thinkingConfig": {"thinkingLevel": "low", "includeThoughts": True},
    }
    assert options == before


TEXTS = st.builds(Text, st.sampled_from(["", " ", "Hi"]))
IDS = st.sampled_from("ab")
CALLS = st.builds(ToolCall, IDS, IDS, st.sampled_from(["", "{}", "[1]", '{"cut']))
RESULTS = st.builds(ToolResult, IDS, st.lists(TEXTS | st.just(PNG), max_size=2))


@given(
    st.lists(
        st.builds(
            Message, st.sampled_from(["system", "user"]), st.lists(TEXTS | st.just(PNG), max_size=2)
        )
        | st.builds(
            Message,
            st.just("assistant"),
            st.lists(TEXTS | CALLS | st.just(Reasoning("Hm")), max_size=3),
        )
        | st.builds(Message, st.just("tool"), st.lists(RESULTS, min_size=1, max_size=2)),
        max_size=7,
    )
)
def test_any_history_becomes_one_that_google_accepts_with_all_its_calls(messages):
    parts = [part for content in encoded(messages)[0]["contents"] for part in content["parts"]]
    assert sum("functionCall" in part for part in parts) == sum(len(m.calls) for m in messages)
