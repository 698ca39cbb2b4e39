"""The middle of a run's life: from its plan to the runner's last part."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from agentpier.config.schema import DenyRule
from agentpier.core.context import Meter, RunContext, Runner
from agentpier.core.parts import Write
from agentpier.core.request import Request
from agentpier.core.run import Run
from agentpier.engine import continuations
from agentpier.engine.plan import Plan, check_tools
from agentpier.engine.resends import ResendGuard
from agentpier.engine.runtime import Runtime
from agentpier.engine.status import status_updates
from agentpier.state.interface import State
from agentpier.tools.approval import ApprovalGate
from agentpier.tools.executor import ToolExecutor
from agentpier.tools.gates import RateGate, SafetyGate
from agentpier.tools.menu import Menu
from agentpier.tools.prompts import render_prompt
from agentpier.tools.toolset import ToolContext


@dataclass(slots=True)
class Conductor:
    run: Run
    plan: Plan
    runtime: Runtime
    state: State
    latest: Callable[[], Runtime]

    async def prepare(self) -> tuple[Request, Menu | None]:
        """The request as its runner will get it, and the server tools that go with it."""
        plan, request = self.plan, self.run.request
        if not plan.profile.client_tools:
            request = plan.without_client_tools(request)
        menu = None
        if plan.offer and request.hints.server_tools and request.tool_choice != "none":
            menu = (await plan.offer.menu()).beside(request.tools)
        prompt = await render_prompt(plan.prompt, self._tool_context()) if plan.prompt else ""
        if menu and (skills := self.runtime.toolkit.skills_prompt(menu)):
            prompt = f"{prompt}\n\n{skills}".lstrip()
        messages = await continuations.restore(self.state.values, self.run, request.messages)
        request = plan.shape(request, messages, prompt)
        check_tools(request, menu)
        return request, menu

    async def conduct(self, runner: Runner, write: Write, meter: Meter | None) -> None:
        run, plan = self.run, self.plan
        request, menu = await self.prepare()
        ttl = self.runtime.setup.settings.continuation_ttl
        hand_back = partial(continuations.store, self.state.values, run, ttl)
        executor = await self._executor(menu) if menu else None
        context = RunContext(run, write, plan.models, plan.limits, hand_back, executor, meter)
        if plan.profile.status_updates and request.stream:
            async with status_updates(run, write) as context.write:
                await runner.run(request, context)
        else:
            await runner.run(request, context)

    async def _executor(self, menu: Menu) -> ToolExecutor:
        profile, state = self.plan.profile, self.state
        resends = ResendGuard(state.values, self.run)
        await resends.admit()
        webhook = self.runtime.setup.config.approval_webhook
        return ToolExecutor(
            run=self.run,
            menu=menu,
            context=self._tool_context(),
            safety=SafetyGate(self._deny_rules),
            gates=[
                RateGate(state.rates, self.plan.route.profile or "", profile.rate_limits),
                *self.runtime.toolkit.gates,
                ApprovalGate(state.approvals, profile.approve, profile.approval_timeout, webhook),
            ],
            timeout=profile.tool_timeout,
            max_result_chars=profile.max_result_chars,
            before_start=resends.before_tool,
        )

    def _deny_rules(self) -> Sequence[DenyRule]:
        own = self.plan.profile
        now = self.latest().setup.config.profiles.get(self.plan.route.profile or "", own)
        return own.deny if now is own else (*own.deny, *now.deny)

    def _tool_context(self) -> ToolContext:
        run, files = self.run, self.runtime.toolkit.workspace
        return ToolContext(run.id, run.caller, run.request.hints.conversation_id, files)
