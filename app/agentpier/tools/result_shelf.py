"""Keeps the results that were set aside or cut, and is the tool that reads them again."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from agentpier.core.errors import StateUnavailable
from agentpier.core.messages import Block, Image, Text, text_of
from agentpier.core.request import Request, Tool
from agentpier.core.text import whole_characters
from agentpier.core.threads import LARGE_BYTES, in_thread_if
from agentpier.state.interface import Values
from agentpier.tools.errors import ToolError
from agentpier.tools.loop_tools import LoopCall, LoopTool

MAX_CHARS = 8_000_000
"""How much of one result is kept. The rest is lost."""

_USUAL_PAGE_CHARS = 8000
_FOOTER_CHARS = 120
_READ_RESULT = Tool(
    "read_result",
    "Read part of an earlier tool result that was set aside or cut.",
    {
        "type": "object",
        "properties": {
            "id": {"type": "string", "description": "The id that the result's note gives."},
            "offset": {"type": "integer", "minimum": 0, "description": "Characters to skip."},
            "limit": {"type": "integer", "minimum": 1, "description": "Characters to read."},
        },
        "required": ["id"],
    },
)


class _Kept(msgspec.Struct, array_like=True):
    text: str
    images: list[str]


_decode = msgspec.msgpack.Decoder(_Kept).decode


class ResultShelf(LoopTool):
    """An id is a digest, so a result has the same note on every request and prefix caches hit."""

    def __init__(self, values: Values, owner: str, ttl: float, max_result_chars: int) -> None:
        super().__init__(_READ_RESULT)
        self.page_chars = max(max_result_chars - _FOOTER_CHARS, max_result_chars // 2, 1)
        self._values = values
        self._owner = owner
        self._ttl = ttl
        self._added: dict[str, Sequence[Block]] = {}
        """The run holds these anyway, so it can read them even if the store has failed."""
        self._unsaved: list[str] = []

    def offer(self, tools: list[Tool], request: Request) -> list[Tool]:
        """Compaction adds the tool, from the first turn that has something to read."""
        return tools

    def add(self, content: Sequence[Block]) -> str:
        id, _ = _pack(content)
        if id not in self._added:
            self._added[id] = content
            self._unsaved.append(id)
        return id

    async def save(self) -> None:
        while self._unsaved:
            await self._store(self._added[self._unsaved.pop()])

    async def keep_if_cut(
        self, whole: Sequence[Block], shown: list[Text | Image], limit: int
    ) -> str | None:
        """Store a result that is over `limit` characters, and tell in `shown` how to read on."""
        if _chars(whole) <= limit or not (id := await self._store(whole)):
            return None
        shown.append(Text(f'[{self.tool.name}(id="{id}", offset={limit}) reads on.]'))
        return id

    async def _store(self, content: Sequence[Block]) -> str | None:
        id, data = await in_thread_if(_chars(content) > LARGE_BYTES, _pack, content)
        with suppress(StateUnavailable):
            await self._values.put(self._key(id), data, self._ttl, self._owner)
            return id
        return None

    async def call(self, call: LoopCall) -> list[Text | Image]:
        asked = call.arguments
        kept = await self._find(asked["id"].strip())
        start, size = int(asked.get("offset", 0)), len(kept.text)
        if start and start >= size:
            raise ToolError(f"The result has only {size} characters.")
        end = min(start + min(int(asked.get("limit", _USUAL_PAGE_CHARS)), self.page_chars), size)
        rest = f"Go on with offset={end}." if end < size else "That is the end."
        images = [] if start else [Image(url) for url in kept.images]
        footer = Text(f"[Characters {start} to {end} of {size}. {rest}]")
        return [Text(kept.text[start:end]), *images, footer]

    async def _find(self, id: str) -> _Kept:
        if id in self._added:
            return _kept(self._added[id])
        data = None
        if id.isalnum() and len(id) < 64:
            with suppress(StateUnavailable):
                (data,) = await self._values.get([self._key(id)])
        if data is None:
            raise ToolError("No result is stored under this id. It is mistyped, or has expired.")
        return await in_thread_if(len(data) > LARGE_BYTES, _decode, data)

    def _key(self, id: str) -> str:
        return f"result:{id}:{self._owner}"


def _chars(content: Sequence[Block]) -> int:
    return sum([len(block.text) for block in content if type(block) is Text])


def _kept(content: Sequence[Block]) -> _Kept:
    text = whole_characters(text_of(content)[:MAX_CHARS])
    return _Kept(text, [block.url for block in content if type(block) is Image])


def _pack(content: Sequence[Block]) -> tuple[str, bytes]:
    data = msgspec.msgpack.encode(_kept(content))
    return f"r{hashlib.sha256(data).hexdigest()[:12]}", data
