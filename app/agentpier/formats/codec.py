"""JSON in and out, with failures turned into errors that name their cause."""

import math
import re
from collections.abc import Callable, Container, Iterable
from typing import Any, TypeVar

import msgspec

from agentpier.core.errors import InvalidRequest, UpstreamError
from agentpier.core.messages import Json, ToolCall
from agentpier.core.threads import LARGE_BYTES
from agentpier.formats.broken_text import ends_in_half, mend
from agentpier.formats.limits import MAX_ANSWER_VALUES, MAX_VALUES, TooMuchJson, check_values

T = TypeVar("T")
Decode = Callable[[bytes], Any]

_ENCODER = msgspec.json.Encoder()
encode = _ENCODER.encode

_LOCATION = re.compile(r"(.*?)(?: - at `\$\.?(.*)`)?", re.DOTALL)
_FIELD = re.compile(r"Object (?:missing required|contains unknown) field `(.*)`")
_MALFORMED = (msgspec.DecodeError, UnicodeError)
_UNREADABLE = (*_MALFORMED, RecursionError)
_LINE_SEPARATORS = {char.encode(): b"\\u%04x" % ord(char) for char in "\x85\u2028\u2029"}


def encode_line(value: object) -> bytes:
    """JSON that is one line even to readers that split on Unicode's line separators."""
    data = encode(value)
    return data if data.isascii() else without_separators(data)


def encode_lines(values: Iterable[object]) -> bytes:
    """Such a line for each value."""
    data = _ENCODER.encode_lines(values)
    return data if data.isascii() else without_separators(data)


def without_separators(data: bytes) -> bytes:
    """JSON with Unicode's line separators escaped."""
    for separator, escaped in _LINE_SEPARATORS.items():
        data = data.replace(separator, escaped)
    return data


def _read_float(text: str) -> float:
    """msgspec takes a hundred times as long as Python for some numbers, such as `1e308`."""
    if math.isinf(number := float(text)):
        raise ValueError("Number out of range")
    return number


_decode_object = msgspec.json.Decoder(Json, float_hook=_read_float).decode
_decode_objects: Decode = msgspec.json.Decoder(Json | list[Any], float_hook=_read_float).decode


def read_object_or_array(body: bytes) -> Any:
    return read_object(body, _decode_objects)


def read_object(body: bytes, decode: Decode = _decode_object) -> Json:
    """A client's body."""
    try:
        if len(body) > LARGE_BYTES:
            check_values([body], MAX_VALUES)
        try:
            document: Json = decode(body)
        except _MALFORMED:
            document = decode(mend(body))
        return document
    except TooMuchJson as excess:
        raise too_large(f"The body holds {excess}, which is the limit.") from None
    except RecursionError:
        raise InvalidRequest("The body is nested too deeply.") from None
    except _UNREADABLE as error:
        raise InvalidRequest(f"The body must be a JSON object. {error}.") from error


def too_large(message: str, param: str | None = None) -> InvalidRequest:
    return InvalidRequest(message, param=param, status=413, code="request_too_large")


def validate(value: object, shape: type[T], at: str = "", *, is_text: bool = False) -> T:
    """A client's value as `shape`. `at` is the value's own path within the body.

    With `is_text`, as in a form, numbers and switches are spelled out.
    """
    try:
        return msgspec.convert(value, shape, strict=not is_text)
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


class SplitCharacter(UpstreamError):
    """A frame ends in half a character. The caller knows whether the other half can still come."""

    code = "upstream_bad_response"


def read_upstream(data: bytes, decoder: msgspec.json.Decoder[T], *, is_vectors: bool = False) -> T:
    """A provider's body or frame. Vectors are read one at a time, so their numbers are free."""
    try:
        if len(data) > LARGE_BYTES:
            check_values([data], MAX_ANSWER_VALUES, counts_numbers=not is_vectors)
        try:
            return decoder.decode(data)
        except _MALFORMED:
            if ends_in_half(data):
                raise SplitCharacter("The answer holds half a character.") from None
            return decoder.decode(mend(data))
    except TooMuchJson as excess:
        raise unreadable(f"It holds {excess}, which is the limit") from None
    except _UNREADABLE as error:
        looks_like_html = data.lstrip().startswith(b"<")
        cause = "It is HTML: check the base URL" if looks_like_html else str(error)
        raise unreadable(cause) from error


def unreadable(cause: str) -> UpstreamError:
    return UpstreamError(f"The answer could not be read. {cause}.", code="upstream_bad_response")


def arguments_of(call: ToolCall) -> Json | msgspec.Raw:
    """A call's arguments as an object. They are checked, but their values are never built."""
    text = (call.arguments or "{}").encode()
    try:
        try:
            compact = msgspec.json.format(text, indent=-1)
        except _MALFORMED:
            compact = msgspec.json.format(mend(text), indent=-1)
    except _UNREADABLE:
        compact = b""
    if compact.startswith(b"{"):
        return msgspec.Raw(compact)
    return {"invalid_arguments": call.arguments}


def present(**fields: Any) -> Json:
    """The fields that are set: providers refuse many nulls."""
    return set_fields(fields) if None in fields.values() else fields


def set_fields(fields: Json, known: Container[str] = ()) -> Json:
    """Those of `fields` that are neither null nor `known`."""
    if not known and None not in fields.values():
        return fields.copy()
    kept = {}
    for name, value in fields.items():
        if value is not None and name not in known:
            kept[name] = value
    return kept
