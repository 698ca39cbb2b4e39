"""Makes the plan for a run that has arguments where the server's runs have only a profile."""

import asyncio
import copy
import glob
from collections.abc import Hashable, Sequence
from dataclasses import replace

from agentpier.config.environment import read_text
from agentpier.config.profile import Profile, PromptBlock
from agentpier.core.errors import ConfigError, InvalidArgument
from agentpier.core.messages import Image, Json, Text
from agentpier.core.request import Tool
from agentpier.library.arguments import Arguments, Block, Function
from agentpier.library.routing import destination, with_keys
from agentpier.routing.route import CLAUDE_RUNNERS, Snapshot
from agentpier.runtime.plan import Plan
from agentpier.runtime.runtime import Runtime
from agentpier.tools.gates import FunctionGate
from agentpier.tools.prompts import PromptSource
from agentpier.tools.python import FunctionToolset, tool_name
from agentpier.tools.toolkit import Toolkit
from agentpier.tools.toolset import ToolContext, Toolset

TOOLSET = "python"
_PLANS_KEPT = 32


class Planner:
    """Recent plans are kept, and with them the tools' schemas and the providers' health."""

    def __init__(self) -> None:
        self._snapshot: Snapshot | None = None
        # The arguments are kept so that the ids in the key are not used again.
        self._plans: dict[Hashable, tuple[Plan, Arguments]] = {}

    async def plan(self, arguments: Arguments, runtime: Runtime) -> Plan:
        if runtime.snapshot is not self._snapshot:
            self._snapshot, self._plans = runtime.snapshot, {}
        plans, key = self._plans, _key(arguments)
        kept = plans.pop(key, None) or (await _make(arguments, runtime), arguments)
        plans[key] = kept
        if len(plans) > _PLANS_KEPT:
            del plans[next(iter(plans))]
        plan = kept[0]
        if arguments.prompt is not None:
            blocks = [await _source(block) for block in arguments.prompt]
            plan = replace(plan, prompt=[*blocks, *runtime.toolkit.prompt(None)])
        if arguments.gates:
            plan = replace(plan, gates=[FunctionGate(function) for function in arguments.gates])
        return plan


def toolset_of(functions: Sequence[Function]) -> FunctionToolset:
    """A function that was given twice counts once. Making the schemas blocks."""
    distinct = [each for n, each in enumerate(functions) if each not in functions[:n]]
    try:
        return FunctionToolset(distinct)
    except ConfigError as error:
        raise InvalidArgument(f"Invalid `tools`: {error}", param="tools") from error


def _key(arguments: Arguments) -> Hashable:
    objects = [
        arguments.default,
        arguments.runner,
        *(arguments.fallbacks or ()),
        *arguments.functions,
    ]
    names = [each if isinstance(each, str) else id(each) for each in objects]
    has_fallbacks = arguments.fallbacks is not None
    return arguments.name, arguments.cause, repr(arguments.profile), has_fallbacks, *names


async def _make(arguments: Arguments, runtime: Runtime) -> Plan:
    where = destination(arguments, runtime.snapshot)
    view = runtime.view(where.snapshot, arguments.runner)
    resolved = await view.route(where.name)
    route = where.explained(resolved)
    keys = dict(arguments.profile)
    if arguments.functions:
        names = (f"{TOOLSET}.{glob.escape(tool_name(each))}" for each in arguments.functions)
        keys["tools"] = (*keys.get("tools", ()), *names)
    runner = route.runner if route.runner in CLAUDE_RUNNERS else None
    if keys:
        view.toolkit = await asyncio.to_thread(_toolkit, runtime.toolkit, arguments, runner)
    profile = with_keys(runtime.profile_of(route), keys)
    plan = await view.make_plan(resolved, profile)
    is_agent = route.profile is not None or route.route == "default"
    return replace(plan, route=route, prompt=plan.prompt if is_agent else [])


def _toolkit(common: Toolkit, arguments: Arguments, runner: str | None) -> Toolkit:
    """The runtime's, with the functions that were passed in. Only this run sees those."""
    toolkit = copy.copy(common)
    toolkit.toolsets = dict(common.toolsets)
    if arguments.functions:
        own, others = toolset_of(arguments.functions), common.toolsets.get(TOOLSET)
        toolkit.toolsets[TOOLSET] = _Joined(own, others) if others else own
    toolkit.add_tools_of(runner)
    profile = Profile.model_construct(**arguments.profile)
    if found := toolkit.wrong_rule(profile, runner):
        key, problem = found
        raise InvalidArgument(f"Invalid `{key}`: {problem}", param=key)
    toolkit.prepare_for([profile])
    return toolkit


async def _source(block: Block) -> PromptSource:
    if not isinstance(block, PromptBlock):
        return block
    try:
        return await asyncio.to_thread(read_text, block.file) if block.file else block.text or ""
    except ConfigError as error:
        raise InvalidArgument(f"Invalid `system_prompt`: {error}", param="system_prompt") from error


class _Joined:
    """A run's own functions, before the toolset that has the same name in the runtime."""

    def __init__(self, own: FunctionToolset, others: Toolset) -> None:
        self._own = own
        self._others = others
        self._names = {tool.name for tool in own.tools}
        self._latest: tuple[Sequence[Tool], Sequence[Tool]] = ((), own.tools)

    async def list_tools(self, context: ToolContext | None = None) -> Sequence[Tool]:
        if (theirs := await self._others.list_tools(context)) is not self._latest[0]:
            further = [tool for tool in theirs if tool.name not in self._names]
            self._latest = theirs, [*further, *self._own.tools]
        return self._latest[1]

    async def call(self, name: str, arguments: Json, context: ToolContext) -> list[Text | Image]:
        toolset = self._own if name in self._names else self._others
        return await toolset.call(name, arguments, context)
