"""Decides whether a run gets `search_tools` and `run_code`, and sets them up for its models."""

import asyncio
import math
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from agentpier.core.context import RunContext
from agentpier.core.errors import AgentpierError
from agentpier.core.models import Model
from agentpier.core.request import ForcedTool, Request
from agentpier.formats.tools.rules import rules_for
from agentpier.providers.balanced import Balanced
from agentpier.runners.compaction.window import USUAL_WINDOW, window_of
from agentpier.runs.server_tools import ServerTools
from agentpier.runs.side_runs import meaning_for
from agentpier.tools.code.tool import RunCode
from agentpier.tools.search.catalog import Catalog, catalog_of
from agentpier.tools.search.found import MAX_RESULTS, Room
from agentpier.tools.search.tool import SearchTools

_LISTED_SHARE = 0.1
_HANDFUL_SHARE, _HANDFUL_TOKENS = 0.5, 2000
_FOUND_SHARE = 0.25
_MAX_FOUND = 128
_ASKING_SECONDS = 2


async def add_search_and_code(tools: ServerTools, request: Request) -> None:
    profile = tools.job.plan.profile
    search = None if profile.tool_search == "off" else await _search(tools, request)
    if search:
        tools.loop_tools.add(search)
    if profile.code_mode:
        code = RunCode(tools.listed, search.catalog.shown if search else tools.listed.tools)
        tools.loop_tools.add(code)
        if search:
            search.describe = code.describe


async def _search(tools: ServerTools, request: Request) -> SearchTools | None:
    """The narrowest of the run's models decides, so that a fallback can take the same prompt."""
    plan, catalog = tools.job.plan, catalog_of(tools.listed)
    limit = min(map(_max_tools, plan.models), default=math.inf)
    context = RunContext(tools.job.run, plan.models, plan.limits)
    await _ask_ollama(plan.models)
    windows = (window_of(m, context, replace(request, options=plan.options)) for m in plan.models)
    window = min((window or USUAL_WINDOW for window in windows), default=USUAL_WINDOW)
    free = limit - len(request.tools) - len(catalog.shown) - plan.profile.code_mode
    is_too_much = len(catalog.hidden) > free or catalog.tokens > _listed_tokens(catalog, window)
    if not (catalog.hidden and (is_too_much or plan.profile.tool_search == "on")):
        return None
    search = SearchTools(catalog, tools.is_denied, meaning_for(tools.job))
    if isinstance(choice := request.tool_choice, ForcedTool) and choice.name in catalog.hidden:
        search.forced = catalog.hidden[choice.name]
    free -= len([search, *tools.loop_tools.items]) + bool(search.forced)
    search.room = Room(int(max(min(free, _MAX_FOUND), 1)), int(window * _FOUND_SHARE))
    return search


def _listed_tokens(catalog: Catalog, window: int) -> float:
    """One search could bring back all of a handful, and a small model is bad at searching."""
    is_handful = len(catalog.hidden) <= MAX_RESULTS
    handful = min(window * _HANDFUL_SHARE, _HANDFUL_TOKENS) if is_handful else 0
    return max(window * _LISTED_SHARE, handful)


def _max_tools(model: Model) -> float:
    if not isinstance(model, Balanced):
        return math.inf
    vendor = model.model.host.spec.vendor.catalogue
    return rules_for(vendor, model.model.wire, model.info.name).max_tools or math.inf


async def _ask_ollama(models: Sequence[Model]) -> None:
    """Only Ollama knows its model's window, and the very first prompt must already fit that."""
    model = models[0].model if models and isinstance(models[0], Balanced) else None
    if model and model.wire == "ollama" and model.inspected is model.info:
        wire = await model.host.wire(model.wire)
        with suppress(AgentpierError, TimeoutError):  # The call itself will report the trouble.
            async with asyncio.timeout(_ASKING_SECONDS):
                model.inspected = await wire.inspect(model.info, model.host.spec.endpoints[0])
