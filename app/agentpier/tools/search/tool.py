"""`search_tools`, which the model gets in place of a long list of tools."""

from collections.abc import Callable
from itertools import islice

from msgspec.structs import replace

from agentpier.core.memo import Memo, translated
from agentpier.core.messages import Image, Text
from agentpier.core.request import Request, Tool
from agentpier.tools.loop_tools import LoopCall, LoopTool
from agentpier.tools.search.catalog import Catalog
from agentpier.tools.search.found import MAX_RESULTS, FoundTools, Room, result_text
from agentpier.tools.search.meaning import Meaning
from agentpier.tools.tool_list import ServerTool

_MAX_QUERY_CHARS = 600

SEARCH_TOOLS = Tool(
    "search_tools",
    "Find tools for a task. Most of your tools are not shown until you find them, so search before "
    "you decide that you cannot do something. Search once for each step of a task. "
    f"A search gives up to {MAX_RESULTS} tools, which you can call from then on.",
    {
        "type": "object",
        "properties": {
            "query": {"type": "string", "description": "What the tool must do, or its name."}
        },
        "required": ["query"],
    },
)


class SearchTools(LoopTool):
    def __init__(
        self,
        catalog: Catalog,
        is_denied: Callable[[ServerTool], bool],
        meaning: Meaning | None = None,
    ) -> None:
        """`is_denied` knows of the rules that a reload adds while the run is under way."""
        about = f"{SEARCH_TOOLS.description}\nToolsets, with their sizes: {catalog.toolsets}."
        super().__init__(replace(SEARCH_TOOLS, description=about))
        self.room = Room(MAX_RESULTS, 0)
        self.forced: Tool | None = None
        """The tool that the request's `tool_choice` names. It is shown without a search."""
        self.describe: Callable[[str], str] = str
        """Gives a result's line for a tool's name."""
        self.catalog = catalog
        self._is_denied = is_denied
        self._meaning = meaning
        self._memo: Memo = {}
        catalog.start_indexing()  # It is made while the model writes its first query.

    def offer(self, tools: list[Tool], request: Request) -> list[Tool]:
        catalog = self.catalog
        settings = (catalog.sizes, self.tool.name, self.room)
        found = translated(self._memo, request.messages, FoundTools, *settings).finders
        chosen = {name: replace(catalog.hidden[name], found_by=id) for name, id in found.items()}
        if self.forced:
            chosen.pop(self.forced.name, None)
            chosen = {self.forced.name: self.forced} | chosen
        return [
            *(tool for tool in tools if tool.name not in catalog.hidden),
            self.tool,
            *(tool for name, tool in chosen.items() if not self._is_denied(catalog.items[name])),
        ]

    async def find(self, query: str, dropped: set[str]) -> list[str]:
        """The names of the best tools, best first. `dropped` hears if only words were used."""
        catalog, query = self.catalog, query.strip()[:_MAX_QUERY_CHARS]
        if not query:
            return []
        vectors = self._meaning and await self._meaning.vectors(catalog, query)
        if self._meaning and not vectors:
            dropped.add("tool_search_model")
        ranked = (await catalog.index()).search(query, *(vectors or ()))
        allowed = (name for name in ranked if not self._is_denied(catalog.items[name]))
        return list(islice(allowed, min(MAX_RESULTS, self.room.tools)))

    async def call(self, call: LoopCall) -> list[Text | Image]:
        if names := await self.find(call.arguments["query"], call.executor.run.dropped):
            return [Text(result_text(map(self.describe, names)))]
        return [Text("No tool matches. Try other words, in English, or the name of a toolset.")]
