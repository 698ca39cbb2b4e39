"""Every field that Google's SDK can send either reaches the upstream or is reported."""

import enum
import typing
import warnings

import pytest
from google.genai import errors, types
from pydantic import BaseModel

from tests.support.fake_gemini import FakeGemini
from tests.support.google_sdk import dropped, serve  # noqa: F401
from tests.support.upstream import Reply
from tests.support.wires import WIRES, config_for

FUNCTION = {"name": "weather"}
CALL = {"role": "model", "parts": [{"function_call": FUNCTION}]}
BLOB = {"mime_type": "image/png", "data": b"abc"}
FILE = {"mime_type": "image/png", "file_uri": "https://files.example/a.png"}
DECLARED = {"tools": [{"function_declarations": [FUNCTION]}]}
EXAMPLES = {
    "system_instruction": "Be brief.",
    "response_mime_type": "application/json",
    "response_schema": {"type": "OBJECT"},
    "parameters": {"type": "OBJECT", "properties": {"a": {"type": "STRING"}}},
    "parameters_json_schema": {"type": "object", "properties": {"a": {"type": "string"}}},
    "mime_type": "image/webp",
    "file_uri": "https://files.example/b.png",
    "inline_data": BLOB,
    "file_data": FILE,
    "function_call": FUNCTION,
    "function_response": FUNCTION,
    "function_declarations": [FUNCTION],
    "function_calling_config": {"mode": "NONE"},
    "allowed_function_names": ["other"],
    "thinking_config": {"thinking_budget": 2048},
    "thinking_level": "LOW",
    "parts": [{"inline_data": BLOB}],
    "tools": DECLARED["tools"],
    "tool_config": {"retrieval_config": {"language_code": "no"}},
}
NEVER_SENT = {
    "http_options", "should_return_http_response", "automatic_function_calling",
    "automatic_continuation",
}  # fmt: skip
ONLY_FOR_THE_GATEWAY = {
    "ThinkingConfig.include_thoughts",  # It decides what the client is shown.
    "FunctionResponse.id",  # It finds the call, whose id the upstream gets.
    "FunctionResponse.name",
}
ONLY_GEMINI_COULD_READ = {"Part.thought_signature", "Part.thought", "FileData.mime_type"}


def asking(*parts, before=(), **config):
    contents = [*before, {"role": "user", "parts": [*parts, {"text": "Hi"}]}]
    return {"contents": contents, "config": config}


def after(*parts):
    return asking(before=[*asking()["contents"], {"role": "model", "parts": list(parts)}])


PLACES = {
    types.GenerateContentConfig: lambda fields: asking(**fields),
    types.ThinkingConfig: lambda fields: asking(thinking_config=fields),
    types.Tool: lambda fields: asking(tools=[fields]),
    types.GoogleSearch: lambda fields: asking(tools=[{"google_search": fields}]),
    types.FunctionDeclaration: lambda f: asking(tools=[{"function_declarations": [FUNCTION | f]}]),
    types.ToolConfig: lambda fields: asking(**DECLARED, tool_config=fields),
    types.FunctionCallingConfig: lambda fields: asking(
        **DECLARED, tool_config={"function_calling_config": fields}
    ),
    types.Part: lambda fields: (asking if fields.keys() & FROM_USERS else after)(
        fields if fields.keys() & {"function_call", *FROM_USERS} else {"text": "So."} | fields
    ),
    types.Blob: lambda fields: asking({"inline_data": BLOB | fields}),
    types.FileData: lambda fields: asking({"file_data": FILE | fields}),
    types.FunctionCall: lambda fields: after({"function_call": FUNCTION | fields}),
    types.FunctionResponse: lambda fields: asking(
        {"function_response": FUNCTION | fields}, before=[*asking()["contents"], CALL]
    ),
    types.FunctionResponsePart: lambda fields: asking(
        {"function_response": FUNCTION | {"parts": [{"inline_data": BLOB}, fields]}},
        before=[*asking()["contents"], CALL],
    ),
}
FROM_USERS = {"function_response", "inline_data", "file_data"}


def example(hint):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is list:
        return [example(arguments[0])]
    if origin is dict or hint is typing.Any:
        return {"some": "thing"}
    if origin is not None:
        return example(arguments[0])
    if isinstance(hint, str) or issubclass(hint, BaseModel):
        return {}
    if issubclass(hint, enum.Enum):
        return list(hint)[-1]
    return {bool: True, int: 2, float: 0.5, bytes: b"some"}.get(hint, "some")


@pytest.mark.parametrize("wire", ["google", "openai", "anthropic"])
async def test_no_field_is_dropped_without_a_word(serve, wire):  # noqa: F811
    async with WIRES[wire][0]() as fake:
        # The values are made up, so a provider's judgement of them is beside the point.
        fake.default, fake.check = Reply("Hello."), lambda *_: None
        models = (await serve(config_for(wire, fake))).google.models

        async def outcome(request):
            with warnings.catch_warnings(action="ignore"):
                answer = await models.generate_content(model="it", **request)
            return fake.last, dropped(answer)

        silent, sent = set(), 0
        for shape, place in PLACES.items():
            without = await outcome(place({}))
            for name in shape.model_fields.keys() - NEVER_SENT:
                value = EXAMPLES.get(name) or example(shape.model_fields[name].annotation)
                try:
                    if await outcome(place({name: value})) == without:
                        silent.add(f"{shape.__name__}.{name}")
                    sent += 1
                except errors.ClientError:
                    assert (name, wire) == ("candidate_count", "anthropic")
                except ValueError as error:
                    assert "not in Gemini Developer API" in str(error)
    assert sent > 70
    harmless = set() if isinstance(fake, FakeGemini) else ONLY_GEMINI_COULD_READ
    assert silent - ONLY_FOR_THE_GATEWAY - harmless == set()
