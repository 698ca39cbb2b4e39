"""A conversation, in the one shape that every dialect and wire is translated to and from."""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct

Json = dict[str, Any]
Role = Literal["system", "developer", "user", "assistant", "tool"]
INSTRUCTION_ROLES = ("system", "developer")


class Native(Struct):
    """Fields that only one format understands, such as a signature. Other formats skip them."""

    format: str
    fields: Json


def fields_of(native: Native | None, format: str) -> Json:
    return native.fields if native is not None and native.format == format else {}


class _Block(Struct, tag=True, kw_only=True, omit_defaults=True):
    cache: Json | None = None
    """The client's `cache_control` marker."""
    native: Native | None = None


class Text(_Block):
    text: str


class Refusal(_Block):
    text: str


class Image(_Block):
    url: str
    """A data URL, or an address for the provider to fetch: the gateway fetches none."""
    detail: str | None = None


class File(_Block):
    url: str | None = None
    filename: str | None = None
    file_id: str | None = None


class Reasoning(_Block):
    """A model's reasoning. Its signature or encrypted form, if any, is in `native`."""

    text: str


class Opaque(_Block):
    """A whole block that only the format named in `native` understands."""


class ToolCall(_Block):
    id: str
    name: str
    arguments: str
    """JSON text as the model wrote it, which may be cut off or malformed."""
    namespace: str | None = None
    is_text: bool = False
    """The tool takes plain text, and `arguments` is that text."""


class ToolResult(_Block):
    call_id: str
    content: list[Text | Image | File | Opaque]
    is_error: bool = False
    kept_as: str | None = None
    """If `content` is not all of it, the id under which the model can read the whole."""


Block = Text | Refusal | Image | File | Reasoning | Opaque | ToolCall | ToolResult


class Message(Struct, omit_defaults=True):
    """One turn. A `tool` message holds `ToolResult` blocks only, and no other role holds any."""

    role: Role
    content: list[Block]
    name: str | None = None
    origin: str | None = None
    """The provider that wrote this turn, where known. Its reasoning goes to no other."""
    native: Native | None = None
    response_id: str | None = None
    """The response that this turn came in, where the client's dialect says so."""
    is_restored: bool = False
    """The gateway has put this turn into the history: the client did not send it."""

    @property
    def text(self) -> str:
        return text_of(self.content, separator="")

    @property
    def calls(self) -> list[ToolCall]:
        return [block for block in self.content if type(block) is ToolCall]


def text_of(blocks: Iterable[Block], separator: str = "\n") -> str:
    return separator.join([block.text for block in blocks if type(block) is Text])
