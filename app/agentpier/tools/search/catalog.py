"""What search knows of one list of tools. Every run that has the list shares it."""

import asyncio
import warnings
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakKeyDictionary

from agentpier.core.models import estimate_prompt
from agentpier.core.request import Request, Tool
from agentpier.tools.tool_list import ToolList

if TYPE_CHECKING:
    from agentpier.tools.search.index import Floats, Index

_ALWAYS_SHOWN = ("skills", "claude")
"""System prompts speak of these toolsets' tools by name."""
_MAX_TOOLSETS = 100

_INDEXER = ThreadPoolExecutor(1, "agentpier-index")
_catalogs: "WeakKeyDictionary[ToolList, Catalog]" = WeakKeyDictionary()


def catalog_of(tool_list: ToolList) -> "Catalog":
    return _catalogs.get(tool_list) or _catalogs.setdefault(tool_list, Catalog(tool_list))


class Catalog:
    def __init__(self, tool_list: ToolList) -> None:
        items = tool_list.items
        self.shown = [t for t in tool_list.tools if items[t.name].toolset_name in _ALWAYS_SHOWN]
        self.hidden = {
            t.name: t for t in tool_list.tools if items[t.name].toolset_name not in _ALWAYS_SHOWN
        }
        """The tools that a search must find first."""
        self.items = {name: items[name] for name in self.hidden}
        self.tokens = _tokens(tool_list.tools)
        """The size of the whole list, hidden tools included."""
        self.matrices: dict[object, Floats] = {}
        """The embeddings of the index's passages, by model."""
        self._index: Future[Index] | None = None

    @cached_property
    def sizes(self) -> dict[str, int]:
        return {name: _tokens([tool]) for name, tool in self.hidden.items()}

    @cached_property
    def toolsets(self) -> str:
        """The short list that the model sees."""
        sizes = Counter(item.toolset_name for item in self.items.values())
        named = [f"{name} ({size})" for name, size in sizes.items()]
        rest = [f"and {len(named) - _MAX_TOOLSETS} more"] * (len(named) > _MAX_TOOLSETS)
        return ", ".join(named[:_MAX_TOOLSETS] + rest)

    def start_indexing(self) -> "Future[Index]":
        self._index = self._index or _INDEXER.submit(self._make_index)
        return self._index

    async def index(self) -> "Index":
        if not (making := self.start_indexing()).done():
            await asyncio.shield(asyncio.wrap_future(making))  # Other runs wait for it too.
        return making.result()

    def _make_index(self) -> "Index":
        with _without_numpys_filters():
            from agentpier.tools.search.index import Index

        return Index(self.items)


@contextmanager
def _without_numpys_filters() -> Iterator[None]:
    """numpy adds warning filters as it loads, and the process may be someone else's program.

    `catch_warnings` would also undo what that program's threads do in the meantime.
    """
    before = list(warnings.filters)
    yield
    for added in [each for each in warnings.filters if each not in before]:
        _, message, category, *_ = added
        if (message.pattern if message else category.__module__).startswith("numpy."):
            with suppress(ValueError):
                cast(list[Any], warnings.filters).remove(added)


def _tokens(tools: list[Tool]) -> int:
    return estimate_prompt(Request(messages=[], tools=tools))
