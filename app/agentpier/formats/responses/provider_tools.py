"""Writes the tools, and the choice among them, for an upstream that speaks Responses."""

from collections.abc import Iterator
from itertools import islice

from agentpier.core.memo import remembered
from agentpier.core.messages import Json, fields_of
from agentpier.core.models import ModelInfo
from agentpier.core.request import ForcedTool, Request, Tool
from agentpier.formats.codec import present
from agentpier.formats.responses import FORMAT
from agentpier.formats.responses.choosing import is_openais
from agentpier.formats.responses.client_tools import AddedTools, read_tools
from agentpier.formats.responses.remote import without_remote
from agentpier.formats.tools.names import Identity, identity_of


def add_tools(body: Json, request: Request, model: ModelInfo, dropped: set[str]) -> None:
    """`body` has its input already. A tool that an item there declares is not listed again."""
    tools, has_built_ins = request.tools, is_openais(model)
    if has_built_ins and (added := fields_of(request.verbatim, FORMAT).get("added_tools")):
        tools = _declare_in_place(body, tools, AddedTools(*added), dropped)
    entries, left_out = remembered(request.memo, _entries, tools, has_built_ins)
    dropped |= left_out
    if entries:
        body["tools"] = entries
    choice = request.tool_choice
    if isinstance(choice, ForcedTool):
        key = choice.namespace, choice.name
        forced = [tool for tool in request.tools if identity_of(tool) == key] or [Tool(choice.name)]
        if entry := without_remote([_entry(forced[0], has_built_ins)], dropped, are_tools=True):
            name = entry[0].get("name")
            body["tool_choice"] = present(type=entry[0]["type"], name=name, namespace=key[0])
    elif choice and (entries or len(tools) < len(request.tools)):
        body["tool_choice"] = choice


def _declare_in_place(
    body: Json, tools: list[Tool], added: AddedTools, dropped: set[str]
) -> list[Tool]:
    """Put each `additional_tools` item back, and return the tools that must still be listed.

    An item stays out if a profile, a choice or the model's rules have changed its tools.
    """
    offered, items, rest = set(map(identity_of, tools)), list[Json](), iter(body["input"])
    for place, item in added.items:
        if offered.issuperset(_declared(item)):
            items += islice(rest, max(place - len(items), 0))
            items += without_remote([item], dropped)
    body["input"] = [
        _as_offered(item, offered) if item["type"] == "tool_search_output" else item
        for item in (*items, *rest)
    ]
    in_place = {key for item in body["input"] for key in _declared(item)}
    in_place.intersection_update(map(tuple, added.keys))
    return [tool for tool in tools if identity_of(tool) not in in_place]


def _as_offered(found: Json, offered: set[Identity]) -> Json:
    """A search's result must not bring back a hosted tool that a budget or a profile left out."""

    def is_kept(entry: Json) -> bool:
        tools = read_tools([entry], "tools", set())
        return all(identity_of(tool) in offered for tool in tools if tool.wire)

    return found | {"tools": list(filter(is_kept, found["tools"]))}


def _declared(item: Json) -> Iterator[Identity]:
    if item["type"] in ("additional_tools", "tool_search_output"):
        yield from map(identity_of, read_tools(item["tools"], "tools", set()))


def _entries(tools: list[Tool], has_built_ins: bool) -> tuple[list[Json], set[str]]:
    entries: list[Json] = []
    groups: dict[str, list[Json]] = {}
    left_out: set[str] = set()
    for tool in tools:
        entry = _entry(tool, has_built_ins)
        if tool.wire:
            entries += without_remote([entry], left_out, are_tools=True)
        elif (home := tool.namespace) is None:
            entries.append(entry)
        elif home.name in groups:
            groups[home.name].append(entry)
        else:
            group = groups[home.name] = [entry]
            about = {"name": home.name, "description": home.description or ""}
            entries.append({"type": "namespace", **about, "tools": group})
    return entries, left_out


def _entry(tool: Tool, has_built_ins: bool) -> Json:
    own = fields_of(tool.native, FORMAT)
    if "type" in own:
        if tool.wire or has_built_ins:
            return own
        own = {}
    if (text := tool.text_input) is not None:
        grammar = {"type": "grammar", "syntax": text.syntax, "definition": text.grammar}
        format = grammar if text.grammar else None
        return own | present(
            type="custom", name=tool.name, description=tool.description, format=format
        )
    return own | present(
        type="function",
        name=tool.name,
        description=tool.description,
        parameters=tool.parameters or {"type": "object", "properties": {}},
        # Left out, it means true here, which makes every optional argument a required one.
        strict=bool(tool.strict),
    )
