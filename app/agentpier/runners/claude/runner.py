"""Runs a request on Claude Code.

To our own loop, Claude Code is one more model. Hooks hold it before each tool call and before
each further model call, so gates, guards, budgets and retries are the `agent` runner's own.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from agentpier.config.schema import Config, KeyConfig
from agentpier.config.setup import Setup
from agentpier.core.answer import Answer
from agentpier.core.context import RunContext
from agentpier.core.events import IterationEnd, IterationStart, LlmEnd, LlmStart
from agentpier.core.messages import Message, Text, ToolCall, ToolResult
from agentpier.core.models import ModelCall
from agentpier.core.parts import WRITTEN, Write
from agentpier.core.request import Caller, Request, Tool
from agentpier.core.run import Span
from agentpier.formats.fitting import fit
from agentpier.formats.tools.fitting import fit_tools
from agentpier.formats.tools.rules import rules_for
from agentpier.providers import catalogue
from agentpier.providers.balanced import Balanced
from agentpier.providers.provider import ProviderModel
from agentpier.providers.spec import Endpoint
from agentpier.runners.agent import AgentRunner
from agentpier.runners.claude.hooks import Hooks
from agentpier.runners.claude.launch import Launch
from agentpier.runners.claude.recital import reads_before, reciting
from agentpier.runners.claude.session import Session
from agentpier.runners.claude.slots import Slots
from agentpier.runners.claude.spending import UNMETERED, PaddedMeter
from agentpier.runners.claude.start_options import split
from agentpier.tools.claude import CLAUDE_CODE
from agentpier.tools.files.workspace import Workspace


@dataclass(frozen=True)
class ClaudeRunner:
    """Stands in for each of a run's models that is on the wire `CLAUDE_CODE`."""

    uses_login: bool
    workspace_of: Callable[[Caller], Awaitable[Workspace | None]] | None
    """None for `claude-api`, which has no tools of its own."""
    setup: Setup
    keys: Mapping[str, KeyConfig]
    slots: Slots
    mark: str
    """This deployment's name in a `Via` header."""

    async def run(self, request: Request, context: RunContext) -> Answer:
        run = context.run
        # We do not see Claude Code's requests leave, and the first waits for it to start.
        run.mark_as_inferred(IterationStart, IterationEnd, LlmStart, LlmEnd)
        workspace = await self.workspace_of(run.caller) if self.workspace_of else None
        async with self.slots.take(self.setup.settings, context.limits.turn_timeout):
            key = self.keys.get(run.caller.name)
            has_budget = key is not None and key.budget_usd is not None
            folder = workspace.root if workspace else None
            child = _Child(self, context, folder, has_budget=has_budget)
            models = [
                Balanced.of(_Model(model.model, child)) if isinstance(model, Balanced) else model
                for model in context.models
            ]
            inner = replace(context, models=models, executor=context.executor and child)
            if has_budget and context.meter:
                inner.meter = PaddedMeter(context.meter, has_own_prompt=bool(folder))
            try:
                return await AgentRunner().run(request, inner)
            finally:
                await child.aclose()


class _Model(ProviderModel):
    """A Claude, by way of the run's process. A fallback elsewhere is called as it always is."""

    def __init__(self, model: ProviderModel, child: "_Child") -> None:
        super().__init__(model.host, model.info, model.wire)
        self._child = child

    async def complete(self, endpoint: Endpoint, call: ModelCall, write: Write) -> None:
        request, dropped = call.request, call.dropped
        if self.wire != CLAUDE_CODE:
            dropped.update(f"claude.{t.name}" for t in request.tools if t.wire == CLAUDE_CODE)
            request = replace(request, tools=[t for t in request.tools if t.wire != CLAUDE_CODE])
            return await super().complete(endpoint, ModelCall(request, dropped), write)
        try:
            rules = rules_for(None, CLAUDE_CODE, self.info.name)
            request, undo = fit_tools(request, self.info, rules, dropped)
            request = fit(request, self.info, self.host.spec.name, CLAUDE_CODE, dropped)
            await self._child.complete(self, endpoint, request, undo(write) if undo else write)
        except BaseException:
            await self._child.aclose()
            raise


class _Child:
    """One run's Claude Code process, which makes its model calls and so must hear of its tools."""

    def __init__(
        self,
        runner: ClaudeRunner,
        context: RunContext,
        workspace: Path | None,
        *,
        has_budget: bool,
    ) -> None:
        self._runner = runner
        self._context = context
        self._workspace = workspace
        self._session: Session | None = None
        self._compaction = context.run.compaction
        # A budget allows no model call that cannot be reserved first.
        self._may_compact = bool(workspace) and not has_budget
        offered = context.executor.tools if context.executor else ()
        withheld = {t.name for t in offered if has_budget and t.wire and t.name in UNMETERED}
        context.run.dropped.update(f"claude.{name}" for name in withheld)
        self.tools = [tool for tool in offered if tool.name not in withheld]
        self._withheld = withheld

    def offer(self, request: Request) -> Sequence[Tool]:
        assert self._context.executor
        offered = self._context.executor.offer(request)
        return [tool for tool in offered if tool.name not in self._withheld]

    async def execute(self, calls: Sequence[ToolCall], span: Span) -> list[ToolResult]:
        executor = self._session.calls if self._session else self._context.executor
        assert executor
        results = self._context.run.results
        own = {tool.name: tool for tool in self.tools if tool.wire == CLAUDE_CODE}
        left = [call for call in calls if call.id not in results]
        if not self._session and (natives := [call for call in left if call.name in own]):
            # A detached run has woken at calls that only a process can make.
            try:
                async with asyncio.timeout(self._context.limits.turn_timeout):
                    await self._recite(natives, list(own.values()))
                await self.execute(left, span)
            finally:
                await self.aclose()
        return await executor.execute(calls, span)

    async def _recite(self, calls: list[ToolCall], tools: list[Tool]) -> None:
        context, run = self._context, self._context.run
        model = context.models[0]
        assert isinstance(model, Balanced) and self._workspace
        reads = reads_before(calls, run.transcript, self._workspace)
        call = ModelCall(Request(messages=[Message("user", [Text("Go on.")])], tools=tools), set())
        async with reciting(run, reads + calls) as endpoint:
            await _Model(model.model, self).complete(endpoint, call, lambda _: WRITTEN)
        assert self._session
        for read in reads:
            self._session.calls.allow_unseen(read)

    async def aclose(self) -> None:
        if self._session:
            await self._session.aclose()
            self._session = None

    async def complete(
        self, model: ProviderModel, endpoint: Endpoint, request: Request, write: Write
    ) -> None:
        """A process goes on while it would send what we would. Otherwise a new one takes over."""
        runner, context, session = self._runner, self._context, self._session
        options, turns = split(request, model.info, context.run.dropped)
        via = ", ".join(filter(None, [request.hints.via, f"1.1 {runner.mark}"]))
        endpoint = replace(endpoint, headers={**endpoint.headers, "via": via})
        is_same = self._compaction is context.run.compaction
        self._compaction = context.run.compaction
        if not (
            is_same
            and session
            and session.launch.options == options
            and await session.calls.resume()
        ):
            await self.aclose()
            launch = Launch(
                options=options,
                history=turns[:-1],
                endpoint=endpoint,
                uses_login=runner.uses_login,
                environment=runner.setup.environment,
                workspace=self._workspace,
                may_compact=self._may_compact,
                turn_timeout=context.limits.turn_timeout,
            )
            theirs = {tool.name for tool in request.tools} - {tool.name for tool in self.tools}
            calls = Hooks(options, context.executor, theirs, context.run.span)
            session = self._session = Session(launch, turns[-1], calls, context.run)
        listed = catalogue.describe(model.host.spec, model.info.name, Config())
        await session.read_turn(model.info, write, has_own_price=model.info.rates != listed.rates)
