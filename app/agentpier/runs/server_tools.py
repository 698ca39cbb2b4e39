"""One run's share of the toolkit: its tools, its system prompt and its executor."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from agentpier.config.schema import DenyRule
from agentpier.core.request import Request
from agentpier.core.run import Run
from agentpier.runtime.plan import Plan
from agentpier.runtime.runtime import Runtime
from agentpier.state.interface import State
from agentpier.tools.approval import ApprovalGate
from agentpier.tools.executor import ToolExecutor
from agentpier.tools.gates import RateGate, SafetyGate
from agentpier.tools.prompts import render_prompt
from agentpier.tools.tool_list import ToolList
from agentpier.tools.toolset import ToolContext


@dataclass(slots=True)
class ServerTools:
    run: Run
    plan: Plan
    runtime: Runtime
    state: State
    latest: Callable[[], Runtime]
    listed: ToolList | None = None
    """Set by `prepare`, if this run gets server tools."""

    async def prepare(self, request: Request) -> str:
        """List the tools that go with `request`, and return the profile's system prompt."""
        plan, context = self.plan, self._tool_context()
        self.runtime.toolkit.check_prompt(plan.route.profile)
        if plan.tools and request.hints.server_tools and request.tool_choice != "none":
            self.listed = (await plan.tools.tool_list(context)).beside(request.tools)
        prompt = await render_prompt(plan.prompt, context) if plan.prompt else ""
        if self.listed and (skills := self.runtime.toolkit.skills_prompt(self.listed)):
            prompt = f"{prompt}\n\n{skills}".lstrip()
        return prompt

    def executor(self, before_start: Callable[[], Awaitable[None]]) -> ToolExecutor:
        assert self.listed
        profile, state = self.plan.profile, self.state
        webhook = self.runtime.setup.config.approval_webhook
        return ToolExecutor(
            run=self.run,
            tool_list=self.listed,
            context=self._tool_context(),
            safety=SafetyGate(self._deny_rules),
            gates=[
                RateGate(state.rates, self.plan.route.profile or "", profile.rate_limits),
                *self.runtime.toolkit.gates,
                ApprovalGate(state.approvals, profile.approve, profile.approval_timeout, webhook),
            ],
            timeout=profile.tool_timeout,
            max_result_chars=profile.max_result_chars,
            before_start=before_start,
        )

    def _deny_rules(self) -> Sequence[DenyRule]:
        own = self.plan.profile
        now = self.latest().setup.config.profiles.get(self.plan.route.profile or "", own)
        return own.deny if now is own else (*own.deny, *now.deny)

    def _tool_context(self) -> ToolContext:
        run, files = self.run, self.runtime.toolkit.workspace
        user = run.request.params.get("user")
        return ToolContext(run.id, run.caller, run.request.hints.conversation_id, files, user=user)
