"""Tells a model in words what its API cannot say about a JSON answer."""

from msgspec.structs import replace

from agentpier.core.memo import remembered
from agentpier.core.messages import Message, Text
from agentpier.core.models import ModelInfo
from agentpier.core.request import JsonFormat, Request
from agentpier.formats.codec import encode

CORRECTION = "Your answer cannot be used."


def with_described_schema(request: Request, format: JsonFormat) -> Request:
    """Only OpenAI's formats have a description beside the schema."""
    if not (format.description and format.schema is not None):
        return request
    text = f"{format.description}\n{format.schema.get('description', '')}".strip()
    format = replace(format, schema=format.schema | {"description": text}, description=None)
    return replace(request, response_format=format)


def with_json_prompt(
    request: Request, format: JsonFormat, model: ModelInfo, dropped: set[str]
) -> Request:
    """For a client whose own API would have enforced `format`, where this one may not."""
    enforced: JsonFormat | None = format
    if format.schema is not None:
        is_object = format.schema.get("type", "object") == "object"
        needs_object = model.facts.get("litellm_provider") == "openai"
        if model.supports("json_schema") is not False and (is_object or not needs_object):
            return request
        enforced = JsonFormat() if is_object else None
        dropped.add("response_format")
    asking = remembered(request.memo, instruction, format)
    return replace(request, messages=[asking, *request.messages], response_format=enforced)


def instruction(format: JsonFormat) -> Message:
    """A system message that asks for JSON.

    OpenAI refuses `json_object` unless the prompt has that word.
    """
    shape = (
        f" It must follow this schema: {encode(format.schema).decode()}" if format.schema else ""
    )
    return Message("system", [Text(f"Answer with JSON and nothing else.{shape}")])


def correction(format: JsonFormat, problems: str) -> str:
    return f"{CORRECTION} {problems} {instruction(format).text}"
