"""Fits a request's tools, past calls, `tool_choice` and answer schema to one model."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter

from msgspec.structs import replace

from agentpier.core.errors import InvalidRequest
from agentpier.core.memo import remembered, translated
from agentpier.core.messages import Json, ToolCall, ToolResult
from agentpier.core.models import ModelInfo
from agentpier.core.parts import Write
from agentpier.core.request import ForcedTool, Request, Tool
from agentpier.formats.options import with_defaults
from agentpier.formats.signatures import binds_reasoning, unsign_before_last_tool
from agentpier.formats.tools.calls import (
    CallRestorer,
    PastCalls,
    counting_one_search,
    referenced_tool,
)
from agentpier.formats.tools.fitted_tools import FittedTools, report
from agentpier.formats.tools.names import Identity, identity_of
from agentpier.formats.tools.rules import SchemaRules, ToolRules
from agentpier.formats.tools.schemas import Repaired, Unusable, repair

Undo = Callable[[Write], Write]

_marker_of = attrgetter("cache")
_finder_of = attrgetter("found_by")


def fit_tools(
    request: Request, model: ModelInfo, rules: ToolRules, dropped: set[str]
) -> tuple[Request, Undo | None]:
    """A copy of `request` for the model, and what its answer must pass through, if anything."""
    if rules.search and model.supports("web_search") is False:
        rules = replace(rules, search=None)
    allows_hosted = rules.mixes_hosted or request.response_format is None
    offer = remembered(request.memo, FittedTools, request.tools, rules, allows_hosted)
    dropped |= offer.dropped
    past = translated(request.memo, request.messages, PastCalls, offer)
    fitted = replace(request, tools=offer.tools, messages=past.messages.copy())
    if any(map(_finder_of, request.tools)) and binds_reasoning(model.name):
        unsign_before_last_tool(fitted.messages, request.tools)
    if past.has_failure and request.keeps_format == "anthropic" and not rules.marks_failures:
        dropped.add("messages.is_error")
    if model.supports("cache_control") is False and any(map(_marker_of, offer.tools)):
        dropped.add("cache_control")
    if rules.max_tools and len(offer.tools) > rules.max_tools:
        fitted.tools = _most_needed(request, offer, dropped)
    if request.tool_choice:
        _fit_choice(fitted, offer, dropped)
    if offer.hosted or "tools" in request.options:
        fitted.options = with_defaults(dict(request.options), _hosting_options(fitted, offer))
    answer_keys: dict[str, str] = {}
    if (format := request.response_format) and format.schema:
        repaired = remembered(request.memo, _answer_schema, format.schema, rules.schemas)
        fitted.response_format = replace(format, schema=repaired.schema)
        answer_keys = repaired.keys
        if repaired.is_looser:
            dropped.add("response_format.pattern")
    if offer.changed or answer_keys:
        return fitted, partial(CallRestorer, offer, answer_keys)
    is_paid_search = offer.hosted and "search_context_cost_per_query" in model.facts
    return fitted, counting_one_search if is_paid_search and rules.wire == "openai" else None


def _answer_schema(schema: Json, rules: SchemaRules) -> Repaired:
    try:
        return repair(schema, rules, is_tool=False)
    except Unusable as problem:
        raise InvalidRequest(f"The answer's schema {problem}.", param="response_format") from None


def _fit_choice(request: Request, offer: FittedTools, dropped: set[str]) -> None:
    choice, tools, rules = request.tool_choice, request.tools, offer.rules
    if isinstance(choice, ForcedTool):
        name = offer.names.get((choice.namespace, choice.name))
        chosen = [tool for tool in tools if identity_of(tool) == name][:1]
        if not (name and chosen):
            dropped.add("tool_choice")
            choice = None
        elif chosen[0] is offer.stand_in or not rules.forces_by_name:
            request.tools, choice = chosen, "required"
        else:
            choice = ForcedTool(name[1], name[0])
    # Gemini's choice is among functions only, and beside its own tools it has no `AUTO`.
    is_hosted_only = rules.search == "google" and all(tool.wire for tool in request.tools)
    if not request.tools or is_hosted_only:
        if choice == "none":
            request.tools = []
        elif choice not in (None, "auto"):
            dropped.add("tool_choice")
        choice = None
    elif rules.search == "google" and offer.hosted and choice == "auto":
        choice = None
    request.tool_choice = choice


def _hosting_options(request: Request, offer: FittedTools) -> Json:
    """What must be said outside of the hosted tools themselves."""
    has_functions = not all(tool.wire for tool in request.tools)
    if offer.rules.wire == "google" and offer.rules.mixes_hosted and has_functions:
        return {"toolConfig": {"includeServerSideToolInvocations": True}}
    uses = sum(tool.search.max_uses or 0 for tool in offer.hosted if tool.search)
    if offer.rules.wire == "openai-responses" and uses:
        return {"max_tool_calls": uses}
    return {}


def _most_needed(request: Request, offer: FittedTools, dropped: set[str]) -> list[Tool]:
    """The forced tool, those that the conversation has used or found, and then the first ones."""
    used: set[Identity] = set()
    for message in request.messages:
        for block in message.content:
            if type(block) is ToolCall:
                used.add((block.namespace, block.name))
            elif type(block) is ToolResult:
                used.update((None, name) for name in map(referenced_tool, block.content) if name)
    ranks: dict[Identity | None, int] = {}
    for tool in request.tools:
        if tool.native and tool.native.fields.get("defer_loading"):
            ranks[offer.names.get(identity_of(tool))] = 1
    ranks |= {offer.names.get(identity): -1 for identity in used}
    if isinstance(choice := request.tool_choice, ForcedTool):
        ranks[offer.names.get((choice.namespace, choice.name))] = -2
    ranked = sorted(offer.tools, key=lambda tool: ranks.get(identity_of(tool), 0))
    surplus = ranked[offer.rules.max_tools :]
    for number, tool in enumerate(surplus, 1):
        dropped.add(report(offer.changed.get(identity_of(tool), tool), number))
    left_out = set(map(id, surplus))
    return [tool for tool in offer.tools if id(tool) not in left_out]
