"""Replaces what a model cannot read in a history by a note, and reports it."""

import re
from base64 import b64decode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from agentpier.core.errors import Unsupported
from agentpier.core.messages import (
    Block,
    File,
    Image,
    Message,
    Native,
    Opaque,
    Text,
    ToolResult,
    fields_of,
)
from agentpier.core.models import ModelInfo
from agentpier.formats.chat.quirks import BREAKPOINT, MESSAGE_EXTRAS
from agentpier.formats.chat.quirks import FORMAT as CHAT
from agentpier.formats.media import is_text_type, split_data_url

_TYPE_NAME = re.compile(r"[\w.-]{1,48}", re.ASCII)
_MOST_REPORTED = 32
_SOUNDS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
_FEATURES = {"image": "vision", "audio": "audio_input", "video": "video_input", "file": "pdf_input"}
_MEDIA_PARTS = {"input_audio": "audio", "audio_url": "audio", "video_url": "video"}


class WireSupport(Struct, frozen=True):
    """What a wire can carry."""

    format: str
    media: tuple[str, ...]
    """The wire takes files whose media type begins with one of these."""
    fields: tuple[str, ...] = ()
    """Which it takes of a message's `name`, an image's `detail`, a `filename` and a breakpoint."""
    file_ids: tuple[str, ...] = ()
    """The ids of files that were uploaded to its provider begin with one of these."""
    takes_addresses: bool = True


_OPENAI_FIELDS = ("detail", "filename", BREAKPOINT)
_CLAUDE = WireSupport("anthropic", ("application/pdf", "text/"), ("filename",), ("file_",))
_SUPPORT = {
    "openai": WireSupport(CHAT, ("application/", "audio/"), ("name", *_OPENAI_FIELDS), ("",)),
    "openai-responses": WireSupport("responses", ("application/", "text/"), _OPENAI_FIELDS, ("",)),
    "google": WireSupport("gemini", ("",)),
    "ollama": WireSupport("ollama", (), takes_addresses=False),
    "litellm": WireSupport(CHAT, ("",), ("filename",), ("",)),
}


class ContentFitter(Struct):
    """Fits the content of messages to what one model can read, and its wire can carry."""

    model: ModelInfo
    wire: str
    dropped: set[str]

    @property
    def _support(self) -> WireSupport:
        return _SUPPORT.get(self.wire, _CLAUDE)

    def readable(self, messages: list[Message]) -> list[Message]:
        # A turn of which nothing is left would be refused.
        fitted = zip(messages, map(self._message, messages), strict=True)
        return [new for old, new in fitted if new.content or not old.content]

    def _message(self, message: Message) -> Message:
        if message.name and "name" not in self._support.fields:
            self._report("name")
        if message.native and (
            message.native.format != self._support.format or self.wire == "litellm"
        ):
            for name in message.native.fields:
                self._report(name)
        if _is_plain(message.content):
            return message
        content = [new for old in message.content if (new := self._block(old, message.role))]
        return replace(message, content=content)

    def require_media(self, message: Message) -> None:
        """Refuse media that the model cannot read, since an answer without it would mislead."""
        for block in message.content:
            if _as_text(block) is None and (kind := self._unreadable_medium(block)):
                raise Unsupported(self._refusal(block, kind), param="messages")

    def _refusal(self, block: Block, kind: str) -> str:
        deed, feature = "view images" if kind == "image" else f"read this {kind}", _FEATURES[kind]
        if self.model.supports(feature) is False and (kind == "image" or self._support.media):
            return (
                f"`{self.model.name}` cannot {deed}. Choose a model that can; if this one "
                f"does, say `supports_{feature}: true` under `capabilities:`."
            )
        if type(block) is Image or (type(block) is File and not block.url):
            return (
                f"This provider cannot fetch the {kind}, and the gateway fetches nothing that a "
                "request names. Send it as a data URL: `data:<media type>;base64,…`."
            )
        what = _type_of(block) if type(block) is Opaque else _media_type(block)
        return f"This provider takes no files or parts of type `{what}`. Choose another model."

    def _block(self, block: Block, role: str) -> Block | None:
        if block.cache and self.model.supports("cache_control") is False:
            self.dropped.add("cache_control")
        if type(block) is ToolResult:
            inner = (self._block(each, "tool") for each in block.content)
            return replace(block, content=[each for each in inner if each])
        if type(block) is Text:
            return self._with_known_fields(block) if block.native else block
        if not isinstance(block, (Image, File, Opaque)):
            return block
        is_geminis = self.wire == "google" and fields_of(block.native, "gemini")
        if role == "assistant" and type(block) is not Opaque and not is_geminis:
            self._report("image" if type(block) is Image else "file")
            return None
        if kind := self._unreadable_medium(block):
            return _as_text(block) or self._note(block, kind)
        if type(block) is Opaque:
            return self._opaque(block, role)
        for name in ("detail", "filename"):
            if (
                getattr(block, name, None) not in (None, "auto")
                and name not in self._support.fields
            ):
                self._report(name)
        if self.wire == "openai" and (sound := _as_sound(block)):
            return sound if role == "user" else self._note(block, "audio")
        return self._with_known_fields(block)

    def _unreadable_medium(self, block: Block) -> str | None:
        support, supports = self._support, self.model.supports
        if type(block) is Image:
            is_carried = support.takes_addresses or block.url[:5].lower() == "data:"
            return None if is_carried and supports("vision") is not False else "image"
        if type(block) is File:
            media_type = _media_type(block)
            kind = next((k for k in ("audio", "video") if media_type.startswith(k)), "file")
            is_carried = media_type.startswith(support.media)
            is_carried &= bool(block.url) or (block.file_id or "").startswith(support.file_ids)
            if self.wire == "openai":
                is_carried &= not is_text_type(media_type)
                is_carried &= kind != "audio" or media_type in _SOUNDS
        elif type(block) is Opaque and _type_of(block) in _MEDIA_PARTS:
            kind, part = _MEDIA_PARTS[_type_of(block)], fields_of(block.native, CHAT)
            is_carried = bool(fields_of(block.native, support.format))
            is_carried |= self.wire == "google" and "input_audio" in part
        else:
            return None
        is_read = supports(_FEATURES[kind])
        if is_read is None and kind == "file":
            is_read = supports("vision")  # A PDF is shown to a model page by page.
        return None if is_carried and is_read is not False else kind

    def _note(self, block: Block, kind: str) -> Text:
        self._report(kind)
        named = f" ({block.filename[:200]})" if type(block) is File and block.filename else ""
        verb = "view" if kind == "image" else "read"
        text = f"[The {kind} here{named} was left out, as this model cannot {verb} it.]"
        return Text(text, cache=block.cache)

    def _opaque(self, block: Opaque, role: str) -> Opaque | Text | None:
        native, kind = block.native, _type_of(block)
        if native is None or native.format == MESSAGE_EXTRAS:
            return None
        is_own = native.format == self._support.format
        if native.format == CHAT:
            # Chat has no place for a part of unknown type in an answer or a result.
            is_own &= role == "user" and self.model.supports("other_parts") is not False
            is_own |= self.wire == "google" and kind == "input_audio"
            if BREAKPOINT in native.fields and not (is_own and self._takes_breakpoints()):
                self.dropped.add(BREAKPOINT)
                fields = {k: v for k, v in native.fields.items() if k != BREAKPOINT}
                block = replace(block, native=Native(CHAT, fields))
        if is_own:
            return block
        self._report(kind)
        if words := "\n".join(_words(native.fields, depth=4)):
            return Text(words, cache=block.cache)
        # A model would imitate a note among its own words.
        note = f"[Content of type `{kind}` was left out here, as this model cannot read it.]"
        return None if role == "assistant" else Text(note, cache=block.cache)

    def _with_known_fields(self, block: Block) -> Block:
        """OpenAI's cache breakpoint is the same in both of its formats, and unknown elsewhere."""
        if block.native is None:
            return block
        format, fields = block.native.format, block.native.fields
        if format != CHAT and BREAKPOINT not in fields:
            return block
        kept = {} if format == CHAT or format != self._support.format else dict(fields)
        for name in fields.keys() - {BREAKPOINT} if format == CHAT else ():
            self._report(name)
        if BREAKPOINT in fields and self._takes_breakpoints():
            kept[BREAKPOINT] = fields[BREAKPOINT]
        elif BREAKPOINT in fields:
            kept.pop(BREAKPOINT, None)
            self.dropped.add(BREAKPOINT)
        return replace(block, native=Native(self._support.format, kept) if kept else None)

    def _takes_breakpoints(self) -> bool:
        return BREAKPOINT in self._support.fields and self.model.supports(BREAKPOINT) is not False

    def _report(self, name: str) -> None:
        """Report a loss.

        The name is a client's and ends up in a header, so an odd one is `other`.
        """
        is_fit = len(self.dropped) < _MOST_REPORTED and _TYPE_NAME.fullmatch(name)
        self.dropped.add(f"messages.{name if is_fit else 'other'}")


def _is_plain(blocks: Sequence[Block]) -> bool:
    """Whether the blocks need no fitting.

    Most of an agent's history needs none, and is not copied.
    """
    for block in blocks:
        if block.cache:
            return False
        if type(block) is Text:
            if block.native:
                return False
        elif type(block) is ToolResult:
            if not _is_plain(block.content):
                return False
        elif isinstance(block, (Image, File, Opaque)):
            return False
    return True


def _type_of(block: Opaque) -> str:
    """Gemini's parts have no `type`: their first key says what they are."""
    fields = block.native.fields if block.native else {}
    return str(fields.get("type") or next(iter(fields), "unknown"))[:64]


def _media_type(file: Block) -> str:
    url = (file.url or "") if type(file) is File else ""
    header = url[5:200].partition(";")[0].lower() if url[:5].lower() == "data:" else ""
    return header or "application/pdf"


def _as_text(block: Block) -> Text | None:
    """Any model can read a text file, once it is in the prompt."""
    if type(block) is File and block.url and is_text_type(_media_type(block)):
        with suppress(ValueError):
            if inline := split_data_url(block.url):
                title = f"{block.filename}:\n" if block.filename else ""
                return Text(title + b64decode(inline[1]).decode(), cache=block.cache)
    return None


def _as_sound(block: Block) -> Opaque | None:
    if type(block) is not File or not (format := _SOUNDS.get(_media_type(block))):
        return None
    inline = split_data_url(block.url or "")
    part = {"type": "input_audio", "input_audio": {"data": inline and inline[1], "format": format}}
    return Opaque(native=Native(CHAT, part))


def _words(value: Any, depth: int) -> Iterator[str]:
    """The prose in a block of unknown type, such as the summary in Claude's `compaction`."""
    if isinstance(value, str):
        yield value
    elif depth and isinstance(value, list):
        for each in value:
            yield from _words(each, depth - 1)
    elif depth and isinstance(value, dict):
        for name in ("text", "content", "source"):
            yield from _words(value.get(name), depth - 1)
