"""The bodies that a Gemini client sends. Fields that are not listed go to a Gemini upstream."""

import re
from typing import Annotated, Any, TypeVar

from msgspec import Meta, Struct, ValidationError, convert

from agentpier.core.errors import InvalidRequest
from agentpier.core.messages import Json
from agentpier.formats.codec import set_fields, validate
from agentpier.formats.limits import MAX_CHOICES

Name = Annotated[str, Meta(min_length=1, max_length=256)]
Count = Annotated[int, Meta(ge=1, le=2**31)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]
Objects = list[Json] | Json
"""Google takes a single object wherever it takes a list."""

_SNAKE = re.compile(r"_([a-z])")


class _Object(Struct, rename="camel", gc=False):
    pass


class Content(_Object):
    role: str | None = None
    parts: Objects = []


class Blob(_Object):
    mime_type: Name
    data: str
    display_name: str | None = None


class FileData(_Object):
    file_uri: Annotated[str, Meta(min_length=1)]
    mime_type: str = ""
    display_name: str | None = None


class FunctionCall(_Object):
    name: Name
    args: Json = {}
    id: str | None = None


class FunctionResponse(_Object):
    name: str = ""
    response: Json = {}
    id: str | None = None
    parts: Objects = []


class FunctionDeclaration(_Object):
    name: Name
    description: str | None = None
    parameters: Json | None = None
    parameters_json_schema: Json | None = None


class FunctionCallingConfig(_Object):
    mode: str = "AUTO"
    allowed_function_names: list[str] = []


class ToolConfig(_Object):
    function_calling_config: Json = {}


class ThinkingConfig(_Object):
    include_thoughts: bool = False
    thinking_budget: Annotated[int, Meta(ge=-1)] | None = None
    thinking_level: Annotated[str, Meta(max_length=32)] = ""


class GenerationConfig(_Object):
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    top_k: Annotated[float, Meta(ge=0, le=2**31)] | None = None
    """A whole number, which the Python SDK writes as `40.0`."""
    max_output_tokens: Count | None = None
    stop_sequences: list[str] = []
    seed: int | None = None
    candidate_count: Annotated[int, Meta(ge=0, le=MAX_CHOICES)] = 1
    response_logprobs: bool = False
    logprobs: Annotated[int, Meta(ge=0, le=20)] | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    response_mime_type: str = "text/plain"
    response_schema: Json | None = None
    response_json_schema: Json | None = None
    thinking_config: Json = {}


class GenerateContentRequest(_Object):
    """As in Google's reference. Every name may also be written in snake case."""

    contents: Objects
    system_instruction: Json | str | None = None
    tools: Objects = []
    tool_config: Json = {}
    generation_config: Json = {}
    model: str | None = None
    """The path names the model, so this is not read."""


class CountTokensRequest(_Object):
    contents: Objects | None = None
    generate_content_request: Json | None = None


class EmbedContentRequest(_Object):
    content: Json
    output_dimensionality: Count | None = None
    model: str | None = None


class BatchEmbedContentsRequest(_Object):
    requests: Annotated[list[Json], Meta(min_length=1, max_length=2048)]


Shape = TypeVar("Shape", bound=_Object)
_NAMES = {shape: frozenset(shape.__struct_encode_fields__) for shape in _Object.__subclasses__()}


def read(raw: object, shape: type[Shape], at: str) -> tuple[Shape, Json]:
    """An object in either spelling as `shape`, and the fields that `shape` has no place for."""
    try:
        if type(raw) is dict and raw.keys() <= _NAMES[shape]:
            return convert(raw, shape), {}
    except ValidationError:
        pass  # It may only hold a null, and otherwise the error below says where it is.
    fields = spelled(raw, at)
    return validate(fields, shape, at), set_fields(fields, _NAMES[shape])


def spelled(raw: object, at: str) -> Json:
    """An object with its own names in camel case, and without nulls, which mean nothing."""
    if type(raw) is not dict:
        raise InvalidRequest(f"Invalid `{at}`: Expected `object`.", param=at)
    if "_" in "".join(raw) or None in raw.values():
        return {camel(name): value for name, value in raw.items() if value is not None}
    return raw


def camel(name: str) -> str:
    return _SNAKE.sub(lambda match: match[1].upper(), name)


def listed(value: Any) -> list[Any]:
    return value if type(value) is list else [value]
