"""How values pass between a program and its tools: as JSON."""

import json
from collections.abc import Iterable
from typing import Any

import msgspec

from agentpier.core.messages import Image, Json, Text, text_of


def unwrapped(fields: Json, whole: object) -> Any:
    """MCP's SDKs put a result that is not an object under the single key `result`."""
    return fields["result"] if fields.keys() == {"result"} else whole


def for_program(blocks: list[Text | Image], structured: object) -> list[Text | Image]:
    """A result as one block of JSON, and its images. Text that holds JSON counts as JSON."""
    value = unwrapped(structured, structured) if isinstance(structured, dict) else structured
    if structured is None:
        texts = [block.text for block in blocks if type(block) is Text]
        values = [value_of(text) if text.lstrip()[:1] in ("[", "{") else text for text in texts]
        is_prose = all(type(value) is str for value in values)
        value = text_of(blocks) if is_prose else values if len(values) > 1 else values[0]
    images = [block for block in blocks if type(block) is Image]
    return [Text(msgspec.json.encode(value).decode()), *images]


def value_of(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return text


def as_json(value: object, limit: int) -> str | None:
    """None if it is larger than about `limit` characters. Raises `TypeError` if it has no JSON."""
    if _is_larger(value, limit):
        return None
    try:
        return json.dumps(value, ensure_ascii=False, default=_plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise TypeError(f"This value cannot be written as JSON: {error}") from None


def _is_larger(value: object, room: int) -> bool:
    """A value whose parts are shared can be small in memory, and endless as text."""
    waiting = [value]
    while waiting and room >= 0:
        item = waiting.pop()
        if isinstance(item, str):
            room -= len(item)
        elif isinstance(item, int):
            room -= item.bit_length() // 4
        elif isinstance(item, dict | list | tuple):
            room -= 3 * len(item)
            waiting += [*item, *item.values()] if isinstance(item, dict) else item
        elif not (item is None or isinstance(item, float)):
            waiting.append(_plain(item))
    return room < 0


def _plain(value: object) -> object:
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace")
    if isinstance(value, Iterable):
        return list(value)
    # An instance of the program's own class arrives as a stand-in that has only its attributes.
    return value.attributes if hasattr(value, "attributes") else str(value)
