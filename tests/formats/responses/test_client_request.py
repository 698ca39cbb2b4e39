from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentpier.core.errors import InvalidRequest
from agentpier.core.messages import File, Image, Reasoning, Text, ToolCall, ToolResult
from agentpier.core.models import ModelInfo
from agentpier.core.request import ForcedTool, JsonFormat
from agentpier.formats.chat.quirks import Quirks
from agentpier.formats.responses import client_request as dialect
from agentpier.formats.responses import client_schema as schema
from agentpier.formats.responses.provider_request import encode_request

TOOLS = [{"type": "function", "name": "a"}, {"type": "function", "name": "b"}]


def decoded(**body):
    return dialect.decode({"input": "Hi"} | body, {})[0]


def said(*parts):
    return [{"role": "user", "content": list(parts)}]


def test_a_models_items_become_one_turn():
    items = [
        {"role": "user", "content": "Hi"},
        {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm"}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "A"}]},
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": "", "status": None},
        {"type": "function_call_output", "call_id": "c", "output": "42"},
    ]
    messages = decoded(input=items, instructions="Be brief.").messages
    assert [(message.role, message.content) for message in messages] == [
        ("system", [Text("Be brief.")]),
        ("user", [Text("Hi")]),
        ("assistant", [Reasoning("Hm"), Text("A"), ToolCall("c", "f", "{}")]),
        ("tool", [ToolResult("c", [Text("42")])]),
    ]


def test_a_last_message_from_the_assistant_is_no_prefill():
    items = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "A draft."}]
    assert [m.role for m in decoded(input=items).messages] == ["user", "assistant", "user"]


def test_images_and_files_are_read():
    items = said(
        {"type": "input_image", "image_url": "https://example.com/a.png", "detail": "low"},
        {"type": "input_file", "file_data": "JVBERi0=", "filename": "a.pdf"},
        {"type": "input_file", "file_data": "aGk=", "filename": "a.CSV"},
        {"type": "input_file", "file_data": "aGk=", "filename": "NOTES"},
        {"type": "input_file", "file_url": "https://example.com/a.pdf"},
    )
    assert decoded(input=items).messages[0].content == [
        Image("https://example.com/a.png", "low"),
        File("data:application/pdf;base64,JVBERi0=", "a.pdf"),
        File("data:text/csv;base64,aGk=", "a.CSV"),
        File("data:text/plain;base64,aGk=", "NOTES"),
        File("https://example.com/a.pdf"),
    ]


def test_settings_take_their_common_names():
    request = decoded(
        max_output_tokens=50,
        reasoning={"effort": "low"},
        text={"verbosity": "low", "format": {"type": "json_schema", "name": "n", "schema": {}}},
        include=["message.output_text.logprobs"],
        tools=TOOLS,
        tool_choice={"type": "function", "name": "b"},
    )
    expected = {"max_tokens": 50, "reasoning_effort": "low", "verbosity": "low", "logprobs": True}
    assert (request.params, request.native) == (expected, None)
    assert (request.response_format, request.tool_choice) == (JsonFormat({}, "n"), ForcedTool("b"))


def test_allowed_tools_narrow_the_list():
    choice = {"type": "allowed_tools", "mode": "required", "tools": TOOLS[1:]}
    request = decoded(tools=TOOLS, tool_choice=choice)
    assert ([tool.name for tool in request.tools], request.tool_choice) == (["b"], "required")


def test_only_fields_that_we_do_not_serve_pass_through():
    request = decoded(prompt_cache_key="k", store=True, metadata={"a": "b"}, conversation=None)
    assert request.native.fields == {"prompt_cache_key": "k"}


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"tools": [{"type": "function", "function": {"name": "a"}}]}, "tools[0].name"),
        ({"background": True, "store": False}, "store"),
        ({"conversation": {"id": "conv_1"}}, "conversation"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt"),
        ({"input": []}, "input"),
        ({"input": [{"role": "user"}]}, "input[0].content"),
        ({"input": [{"type": "function_call", "name": "f"}]}, "input[0].call_id"),
        ({"input": [{"type": "additional_tools", "tools": [{}]}]}, "input[0].tools[0].type"),
        ({"input": said({"type": "input_image"})}, "input[0].content[0].image_url"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
        ({"temperature": 3}, "temperature"),
    ],
)
def test_a_refusal_names_the_field(body, param):
    with pytest.raises(InvalidRequest) as caught:
        decoded(**body)
    assert caught.value.param == param


NAMES = st.sampled_from([*schema.InputItem.__struct_fields__, "format", "effort", "text", "tools"])
WORDS = st.sampled_from(["", "user", "message", "function", "reasoning", "function_call", "auto"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=3),
)


@given(st.sampled_from(schema.ResponsesRequest.__struct_fields__), VALUES)
def test_any_value_is_either_read_or_refused(name, value):
    with suppress(InvalidRequest):
        assert decoded(**{name: value}).messages


TYPES = st.sampled_from([
    "message", "reasoning", "function_call", "custom_tool_call_output", "shell_call", "shell",
    "shell_call_output", "tool_search_call", "tool_search_output", "additional_tools", "namespace",
    "custom", "web_search", "compaction_trigger", "mcp", "input_image", "other",
])  # fmt: skip
FIELDS = st.sampled_from([*schema.InputItem.__struct_fields__, "tools", "environment", "execution"])
TYPED = st.recursive(
    VALUES | st.just("client"),
    lambda inner: st.lists(
        st.builds(
            lambda kind, rest: {"type": kind, "call_id": "c"} | rest,
            TYPES,
            st.dictionaries(FIELDS, inner, max_size=2),
        ),
        max_size=3,
    ),
    max_leaves=6,
)


@given(TYPED, TYPED)
def test_any_items_and_tools_are_either_sent_on_or_refused(items, tools):
    with suppress(InvalidRequest):
        request = decoded(input=items or "Hi", tools=tools or None)
        assert encode_request(request, ModelInfo("gpt-5"), Quirks(), set())["model"]
