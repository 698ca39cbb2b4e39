"""JSON in and out, with failures turned into errors that name their cause."""

import re
from typing import Any, TypeVar

import msgspec

from agentpier.core.errors import InvalidRequest, UpstreamError
from agentpier.core.messages import Json, ToolCall

T = TypeVar("T")

encode = msgspec.json.Encoder().encode

_decode_object = msgspec.json.Decoder(Json).decode
_LOCATION = re.compile(r"(.*?)(?: - at `\$\.?(.*)`)?", re.DOTALL)
_FIELD = re.compile(r"Object (?:missing required|contains unknown) field `(.*)`")
_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)
_LINE_SEPARATORS = {char.encode(): b"\\u%04x" % ord(char) for char in "\x85\u2028\u2029"}


def encode_line(value: object) -> bytes:
    """JSON that is one line even to readers that split on Unicode's line separators."""
    data = encode(value)
    if not data.isascii():
        for separator, escaped in _LINE_SEPARATORS.items():
            data = data.replace(separator, escaped)
    return data


def read_object(body: bytes) -> Json:
    """A client's body."""
    try:
        return _decode_object(body)
    except RecursionError:
        raise InvalidRequest("The body is nested too deeply.") from None
    except _UNREADABLE as error:
        raise InvalidRequest(f"The body must be a JSON object. {error}.") from error


def validate(value: object, shape: type[T], at: str = "") -> T:
    """A client's value as `shape`. `at` is the value's own path within the body."""
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        located = _LOCATION.fullmatch(str(error))
        assert located
        problem, field = located[1], _FIELD.fullmatch(located[1])
        steps = (at, located[2], field[1] if field else None)
        param = ".".join(filter(None, steps)).replace(".[", "[")
        raise InvalidRequest(f"Invalid `{param or 'body'}`: {problem}.", param=param) from error


def required(value: T | None, param: str) -> T:
    if value is None:
        raise InvalidRequest(f"`{param}` is required.", param=param)
    return value


def read_upstream(data: bytes, decoder: msgspec.json.Decoder[T]) -> T:
    """A provider's body or frame."""
    try:
        return decoder.decode(data)
    except _UNREADABLE as error:
        looks_like_html = data.lstrip().startswith(b"<")
        cause = "It is HTML: check the base URL" if looks_like_html else error
        raise UpstreamError(
            f"The answer could not be read. {cause}.", code="upstream_bad_response"
        ) from error


def arguments_of(call: ToolCall) -> Json:
    """A past call's arguments, for formats whose history must hold an object."""
    try:
        return _decode_object(call.arguments or "{}")
    except _UNREADABLE:
        return {"invalid_arguments": call.arguments}


def present(**fields: Any) -> Json:
    """The fields that are set: providers refuse many nulls."""
    return {name: value for name, value in fields.items() if value is not None}
