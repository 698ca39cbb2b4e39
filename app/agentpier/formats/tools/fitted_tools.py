"""The tools that one model is offered, and what each of them is called there."""

import logging
from functools import lru_cache

from msgspec.structs import replace

from agentpier.core.request import TextInput, Tool
from agentpier.formats.tools.arguments import TEXT_ARGUMENT
from agentpier.formats.tools.hosted import SEARCH, counterpart
from agentpier.formats.tools.known_schemas import KnownSchemas
from agentpier.formats.tools.names import Identity, alias, identity_of
from agentpier.formats.tools.rules import ToolRules
from agentpier.formats.tools.schemas import Unusable, has_type, subschemas

logger = logging.getLogger(__name__)


_KNOWN = KnownSchemas()
_MAX_REPORTED = 16
"""Tools that are reported by name. The report is a header, and clients limit those."""
_PLACEHOLDER = "DeferredToolPlaceholder"
"""Claude Code sends it only so that Anthropic sees a deferred tool, and hides it from the model."""
_SEARCH_FIELDS = frozenset({
    "type", "name", "max_uses", "allowed_domains", "blocked_domains", "user_location", "filters",
    "search_context_size", "external_web_access", "web_search_options", "googleSearch",
})  # fmt: skip


class FittedTools:
    """Nothing in it changes once it is made, so a run's turns share one."""

    def __init__(self, tools: list[Tool], rules: ToolRules, allows_hosted: bool) -> None:
        self.rules = rules
        self.tools: list[Tool] = []
        self.dropped: set[str] = set()
        self.names: dict[Identity, Identity] = {}
        """What the model calls each tool that it is offered."""
        self.changed: dict[Identity, Tool] = {}
        """The client's tool behind each name whose calls must be rewritten."""
        self.keys: dict[Identity, dict[str, str]] = {}
        """For each tool with renamed properties, their aliases."""
        self.hosted: list[Tool] = []
        self.stand_in: Tool | None = None
        """The search that takes the place of another provider's."""
        self._given = tools
        self._taken: set[str] = set()
        self._left_out = 0
        if not rules.mixes_hosted and allows_hosted:
            allows_hosted = all(tool.wire and not tool.parameters for tool in tools)
        for tool in tools:
            # A provider's own tool type has parameters if it is the client that runs it.
            if tool.wire and (tool.wire == rules.wire or not (tool.native and tool.parameters)):
                self._add_hosted(tool, allows_hosted)
            else:
                self._add_function(tool)

    def name_for(self, namespace: str | None, name: str) -> Identity:
        """A tool that is no longer offered is named as it would be."""
        if known := self.names.get((namespace, name)):
            return known
        is_legal = self.rules.name.fullmatch
        if namespace is None or self.rules.takes_namespaces:
            if namespace is not None and not is_legal(namespace):
                namespace = alias(namespace)
            return namespace, name if is_legal(name) else alias(name)
        self._taken = self._taken or {tool.name for tool in self._given if not tool.namespace}
        joined = f"{namespace.removesuffix('__')}__{name}"
        if is_legal(joined) and joined not in self._taken and (None, joined) not in self.changed:
            return None, joined
        return None, alias(joined, f"{namespace}\0{name}")

    def _add_function(self, tool: Tool) -> None:
        rules = self.rules
        identity = identity_of(tool)
        if identity in self.names:
            self._leave_out(tool)
            return
        is_foreign = tool.native and (tool.wire or tool.native.format != rules.format)
        if is_foreign and tool.name == _PLACEHOLDER:
            return
        fitted = replace(tool, native=None, wire=None) if is_foreign else tool
        if tool.text_input:
            if not rules.takes_text:
                fitted = _as_function(fitted, tool.text_input)
        elif tool.parameters is not None:
            try:
                repaired = _KNOWN.repaired(tool.parameters, rules.schemas)
            except Unusable as problem:
                _warn(tool.name[:200], str(problem))
                self._leave_out(tool)
                return
            if repaired:
                fitted = replace(fitted, parameters=repaired.schema)
                if repaired.keys:
                    self.keys[identity] = repaired.keys
                if repaired.is_looser:
                    self.dropped.add("tools.parameters")
        # Anthropic's strict tools may have optional properties, and OpenAI's may not.
        if tool.strict and (
            not rules.takes_strict
            or (is_foreign and rules.closed_strict and not _is_closed(fitted))
        ):
            self.dropped.add("strict")
            fitted = replace(fitted, strict=None)
        is_plain = tool.namespace is None and rules.name.fullmatch(tool.name)
        name = self.names[identity] = identity if is_plain else self.name_for(*identity)
        if name != identity:
            fitted = _renamed(fitted, name)
        if name != identity or fitted.text_input is not tool.text_input or identity in self.keys:
            self.changed[name] = tool
        self.tools.append(fitted)

    def _add_hosted(self, tool: Tool, is_allowed: bool) -> None:
        fitted = None
        if is_allowed and tool.wire == self.rules.wire and self.rules.takes_hosted:
            fitted = tool
        elif is_allowed and tool.search and not self.stand_in and self._has_room_for_search():
            fitted = self.stand_in = counterpart(tool.search, self.rules, self.dropped)
            if fitted and tool.native:
                fitted.cache = tool.cache
                options = tool.native.fields.keys() - _SEARCH_FIELDS
                self.dropped.update(f"tools.{SEARCH}.{name}" for name in options)
        if fitted is None:
            self._leave_out(tool)
            return
        self.names[None, tool.name] = None, fitted.name
        self.tools.append(fitted)
        self.hosted.append(fitted)

    def _has_room_for_search(self) -> bool:
        """Anthropic's search has a name, which no function may share."""
        functions = (tool.name for tool in self._given if not (tool.wire or tool.namespace))
        return self.rules.search != "anthropic" or SEARCH not in functions

    def _leave_out(self, tool: Tool) -> None:
        self._left_out += 1
        self.dropped.add(report(tool, self._left_out))


def report(tool: Tool, number: int) -> str:
    """How the `number`th tool that is left out is reported."""
    return f"tools.{tool.name[:64]}" if number <= _MAX_REPORTED else "tools"


@lru_cache(maxsize=256)
def _warn(name: str, problem: str) -> None:
    """The cache keeps a tool that comes with every request from filling the log."""
    logger.warning("The tool %r is left out: its schema %s.", name, problem)


def _as_function(tool: Tool, input: TextInput) -> Tool:
    about = "The tool's whole input, as plain text. It goes here even if it is called freeform."
    if input.grammar:
        about += f" It must follow this {input.syntax or 'formal'} grammar:\n{input.grammar}"
    parameters = {
        "type": "object",
        "properties": {TEXT_ARGUMENT: {"type": "string", "description": about}},
        "required": [TEXT_ARGUMENT],
    }
    return replace(tool, parameters=parameters, text_input=None, native=None)


def _renamed(tool: Tool, identity: Identity) -> Tool:
    namespace, name = identity
    if tool.namespace is None:
        return replace(tool, name=name)
    if namespace is not None:
        return replace(tool, name=name, namespace=replace(tool.namespace, name=namespace))
    # Each tool repeats it, so a long one would multiply the request.
    shared = (tool.namespace.description or "")[:500]
    description = "\n\n".join(filter(None, (tool.description, shared))) or None
    return replace(tool, name=name, description=description, namespace=None)


def _is_closed(tool: Tool) -> bool:
    schemas = [tool.parameters or {}]
    for schema in schemas:
        if has_type(schema, "object"):
            optional = schema.get("properties", {}).keys() - schema.get("required", ())
            if optional or schema.get("additionalProperties") is not False:
                return False
        if "oneOf" in schema or "allOf" in schema:
            return False
        schemas += subschemas(schema)
    return True
