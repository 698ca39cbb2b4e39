"""Reads the tools of a Responses client, of whatever type."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from agentpier.core.messages import Json, Native
from agentpier.core.request import ForcedTool, Namespace, TextInput, Tool, ToolChoice, WebSearch
from agentpier.formats.codec import encode, required, set_fields, validate
from agentpier.formats.responses import FORMAT, WIRE, built_ins
from agentpier.formats.responses import client_schema as schema
from agentpier.formats.tools.names import Identity, identity_of

_KNOWN = frozenset(schema.ResponsesTool.__struct_fields__)
_PLACE = ("city", "region", "country", "timezone")


class AddedTools(NamedTuple):
    """The tools that items of the input declare, where the request's own list does not."""

    keys: Collection[Identity]
    items: list[tuple[int, Json]]
    """Each `additional_tools` item, and its place in the input."""


def read_tools(
    entries: list[Json], at: str, own: set[str], namespace: Namespace | None = None
) -> Iterator[Tool]:
    """`own` gains the names of the fields that only this format has."""
    for index, raw in enumerate(entries):
        here, kind = f"{at}[{index}]", raw.get("type")
        if kind in ("function", "custom") or not isinstance(kind, str):
            yield _function(raw, here, own, namespace)
        elif kind == "namespace" and namespace is None:
            group = validate(raw, schema.ToolGroup, here)
            inner = Namespace(group.name, group.description)
            yield from read_tools(group.tools, f"{here}.tools", own, inner)
        elif kind in built_ins.BY_TOOL and built_ins.is_run_by_client(raw):
            yield _built_in(raw, here, own)
        else:
            search = _search(raw, here) if kind.startswith("web_search") else None
            yield Tool(_hosted_name(kind), wire=WIRE, native=Native(FORMAT, raw), search=search)


def choose(
    tools: list[Tool], choice: ToolChoice | schema.ChosenTools | None
) -> tuple[list[Tool], ToolChoice | None]:
    if not isinstance(choice, schema.ChosenTools):
        return tools, choice
    if choice.type != "allowed_tools":
        name = _name_in(choice, "tool_choice")
        homes = [identity_of(tool)[0] for tool in tools if tool.name == name]
        home = choice.namespace or (homes[0] if homes and None not in homes else None)
        return tools, ForcedTool(name, home)
    allowed = {
        (entry.type == "namespace", entry.namespace, _name_in(entry, f"tool_choice.tools[{n}]"))
        for n, entry in enumerate(choice.tools)
    }

    def is_allowed(home: str | None, name: str) -> bool:
        ways = (False, home, name), (False, None, name), (True, None, home)
        return not allowed.isdisjoint(ways)

    return [tool for tool in tools if is_allowed(*identity_of(tool))], choice.mode


def _name_in(choice: schema.ToolName, at: str) -> str:
    if choice.type in ("function", "custom", "namespace"):
        return required(choice.name, f"{at}.name")
    return _hosted_name(choice.type)


def _hosted_name(kind: str) -> str:
    """`tool_choice` need not spell a tool's type as `tools` does."""
    return next((name for name in ("web_search", "computer") if kind.startswith(name)), kind[:64])


def _function(raw: Json, at: str, own: set[str], namespace: Namespace | None) -> Tool:
    given = validate(raw, schema.ResponsesTool, at)
    tool = Tool(given.name, given.description, given.parameters, given.strict, given.cache_control)
    tool.namespace = namespace
    if given.type == "custom":
        format = given.format or schema.InputFormat()
        tool.text_input = TextInput(format.definition, format.syntax)
    if not raw.keys() <= _KNOWN and (rest := set_fields(raw, _KNOWN)):
        tool.native = Native(FORMAT, rest)
        own.update(f"tools.{name}" for name in rest)
    return tool


def _built_in(raw: Json, at: str, own: set[str]) -> Tool:
    built_in = built_ins.BY_TOOL[raw["type"]]
    given = validate(raw | {"name": built_in.name}, schema.ResponsesTool, at)
    own.update(f"tools.{name}" for name in set_fields(raw, {*_KNOWN, "execution", "environment"}))
    description = given.description or built_in.description
    place: Any = raw.get("environment")
    if isinstance(place, dict) and (skills := place.get("skills")):
        description += f" These folders hold instructions in a SKILL.md: {encode(skills).decode()}"
    parameters = given.parameters or built_in.parameters
    return Tool(built_in.name, description, parameters, native=Native(FORMAT, raw))


def _search(raw: Json, at: str) -> WebSearch:
    given = validate(raw, schema.SearchTool, at)
    filters, place = given.filters or schema.SearchFilters(), given.user_location or {}
    return WebSearch(
        allowed_domains=filters.allowed_domains,
        blocked_domains=filters.blocked_domains,
        location={name: value for name in _PLACE if (value := place.get(name))} or None,
        context_size=given.search_context_size,
        is_live=given.external_web_access is not False,
    )
