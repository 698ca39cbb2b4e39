"""One run's share of the toolkit: its tools, its system prompt and its executor."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from agentpier.config.schema import DenyRule
from agentpier.core.compaction import NOWHERE
from agentpier.core.errors import SignInRequired
from agentpier.core.request import Request
from agentpier.core.run import Run
from agentpier.runtime.plan import Plan
from agentpier.runtime.runtime import Runtime
from agentpier.state.interface import State
from agentpier.telemetry.webhooks import Webhooks
from agentpier.tools.approval import ApprovalGate
from agentpier.tools.approver import Approver
from agentpier.tools.deny import DenyGate
from agentpier.tools.executor import ToolExecutor
from agentpier.tools.gates import Gate, RateGate
from agentpier.tools.loop_tools import LoopTools
from agentpier.tools.mcp.oauth.waiting import wait_or_fail
from agentpier.tools.optional import Absences
from agentpier.tools.prompts import render_prompt
from agentpier.tools.result_shelf import ResultShelf
from agentpier.tools.tool_list import ServerTool, ToolList
from agentpier.tools.toolset import ToolContext


@dataclass(slots=True)
class ServerTools:
    run: Run
    plan: Plan
    runtime: Runtime
    state: State
    webhooks: Webhooks
    latest: Callable[[], Runtime]
    listed: ToolList | None = None
    """Set by `prepare`, if this run gets server tools."""
    loop_tools: LoopTools | None = None
    shelf: ResultShelf | None = None
    _context: ToolContext | None = None
    _absences: Absences = field(init=False)

    @property
    def approver(self) -> Approver:
        plan, approvals = self.plan, self.state.approvals
        return Approver(self.run, approvals, self.webhooks, plan.route.profile, plan.profile)

    async def prepare(self, request: Request) -> str:
        """List the tools that go with `request`, and return the profile's system prompt."""
        plan = self.plan
        if plan.tools and request.hints.server_tools and request.tool_choice != "none":
            try:
                offered = await plan.tools.tool_list(await self._make_context())
            except SignInRequired as error:
                await wait_or_fail(error, self.approver, self.run.emit)
            self.listed = offered.beside(request.tools)
            self.loop_tools = LoopTools(self.listed.items, {tool.name for tool in request.tools})
        prompt = ""
        if plan.prompt:
            prompt = await render_prompt(plan.prompt, self._context or await self._make_context())
        if self.listed:
            skills = self.runtime.toolkit.skills_prompt(self.listed)
            notes = [prompt, skills, *self.listed.instructions, *self._absences.notes.values()]
            prompt = "\n\n".join(filter(None, notes))
        return prompt

    def add_shelf(self) -> None:
        """Let a model read again what is cut or set aside. A resumed run may have need of that."""
        profile, ttl = self.plan.profile, self.runtime.setup.settings.continuation_ttl
        has_notes = self.run.compaction.noted != NOWHERE
        if self.loop_tools and (profile.compaction == "auto" or has_notes):
            owner = self.run.caller.name
            self.shelf = ResultShelf(self.state.values, owner, ttl, profile.max_result_chars)
            self.loop_tools.add(self.shelf)

    def executor(self, before_start: Callable[[], Awaitable[None]]) -> ToolExecutor:
        assert self.listed and self.loop_tools and self._context
        profile, state = self.plan.profile, self.state
        gates: list[Gate] = [*self.runtime.toolkit.gates, *self.plan.gates]
        if profile.rate_limits:
            gates.insert(
                0, RateGate(state.rates, self.plan.route.profile or "", profile.rate_limits)
            )
        if profile.approve or self.run.is_detached:
            gates.append(ApprovalGate(self.approver, profile.approve))
        return ToolExecutor(
            run=self.run,
            tool_list=self.listed,
            loop_tools=self.loop_tools,
            shelf=self.shelf,
            context=self._context,
            safety=DenyGate(self._deny_rules),
            gates=gates,
            timeout=profile.tool_timeout,
            max_result_chars=profile.max_result_chars,
            before_start=before_start,
            approver=self.approver,
        )

    def toolset_of(self, name: str) -> str:
        """The loop's own tools, and any that the model made up, count as the gateway's."""
        item = self.listed.items.get(name) if self.listed else None
        return item.toolset_name if item else "agentpier"

    def is_denied(self, item: ServerTool) -> bool:
        """Whether all of a tool's calls are refused, perhaps by a rule newer than the run."""
        return item.is_under(rule for rule in self._deny_rules() if rule.matches is None)

    def _deny_rules(self) -> Sequence[DenyRule]:
        own = self.plan.profile
        now = self.latest().setup.config.profiles.get(self.plan.route.profile or "", own)
        return own.deny if now is own else (*own.deny, *now.deny)

    async def _make_context(self) -> ToolContext:
        run, request = self.run, self.run.request
        files = await self.runtime.toolkit.workspace_of(run.caller)
        user = request.hints.user or request.params.get("user")
        self._absences = absences = Absences(run)
        self._context = ToolContext(
            run.id,
            run.caller,
            request.hints.conversation_id,
            files,
            user=user,
            on_skipped=absences.add,
            callers_object=self.plan.context,
            read_messages=lambda: (*run.request.messages, *run.transcript),
        )
        return self._context
