"""One run's share of the toolkit: its tools, its system prompt and its executor."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from agentpier.config.profile import DenyRule
from agentpier.core.compaction import NOWHERE
from agentpier.core.errors import SignInRequired
from agentpier.core.request import Request
from agentpier.runs.operations import Job
from agentpier.tools.approval import ApprovalGate
from agentpier.tools.approver import Approver
from agentpier.tools.deny import DenyGate
from agentpier.tools.executor import ToolExecutor
from agentpier.tools.gates import Gate, RateGate
from agentpier.tools.loop_tools import TOOLSET, LoopTools
from agentpier.tools.mcp.oauth.waiting import wait_or_fail
from agentpier.tools.optional import Absences
from agentpier.tools.prompts import render_prompt
from agentpier.tools.result_shelf import ResultShelf
from agentpier.tools.tool_list import ServerTool, ToolList
from agentpier.tools.toolset import ToolContext


@dataclass(slots=True)
class ServerTools:
    job: Job
    listed: ToolList
    loop_tools: LoopTools
    context: ToolContext
    shelf: ResultShelf | None = None

    def add_shelf(self) -> None:
        """Let a model read again what is cut or set aside. A resumed run may have need of that."""
        job, run, profile = self.job, self.job.run, self.job.plan.profile
        if profile.compaction == "auto" or run.compaction.noted != NOWHERE:
            values, ttl = job.engine.state.values, job.runtime.setup.settings.continuation_ttl
            if run.is_detached:  # What was cut before a wait is to be read after it.
                ttl += _approver(job).timeout
            self.shelf = ResultShelf(values, run.caller.name, ttl, profile.max_result_chars)
            self.loop_tools.add(self.shelf)

    def executor(self, before_start: Callable[[], Awaitable[None]]) -> ToolExecutor:
        job, plan, profile = self.job, self.job.plan, self.job.plan.profile
        approver = _approver(job)
        gates: list[Gate] = []
        if profile.rate_limits:
            rates = job.engine.state.rates
            gates.append(RateGate(rates, plan.route.profile or "", profile.rate_limits))
        gates += [*job.runtime.toolkit.gates, *plan.gates]
        if profile.approve or job.run.is_detached:
            gates.append(ApprovalGate(approver, profile.approve))
        return ToolExecutor(
            run=job.run,
            tool_list=self.listed,
            loop_tools=self.loop_tools,
            shelf=self.shelf,
            context=self.context,
            safety=DenyGate(self._deny_rules),
            gates=gates,
            timeout=profile.tool_timeout,
            max_result_chars=profile.max_result_chars,
            before_start=before_start,
            approver=approver,
        )

    def toolset_of(self, name: str) -> str:
        """The loop's own tools, and any that the model made up, count as the gateway's."""
        item = self.listed.items.get(name)
        return item.toolset_name if item else TOOLSET

    def is_denied(self, item: ServerTool) -> bool:
        """Whether all of a tool's calls are refused, perhaps by a rule newer than the run."""
        return item.is_under(rule for rule in self._deny_rules() if rule.matches is None)

    def _deny_rules(self) -> Sequence[DenyRule]:
        """The rules that the run began with, and those that its profile has now."""
        plan, config = self.job.plan, self.job.engine.runtime.setup.config
        own = plan.profile
        now = config.profiles.get(plan.route.profile or "", own)
        return own.deny if now is own else (*own.deny, *now.deny)


async def prompt_and_tools(job: Job, request: Request) -> tuple[str, ServerTools | None]:
    """The profile's system prompt, and the server tools that go with `request` if it gets any."""
    run, plan = job.run, job.plan
    source = plan.tools if request.hints.server_tools and request.tool_choice != "none" else None
    if not (source or plan.prompt):
        return "", None
    absences = Absences(run)
    context = await _context(job, absences)
    if source is None:
        return await render_prompt(plan.prompt, context), None
    try:
        listed = (await source.tool_list(context)).beside(request.tools)
    except SignInRequired as error:
        await wait_or_fail(error, _approver(job), run.emit)
    blocks = [
        await render_prompt(plan.prompt, context),
        job.runtime.toolkit.skills_prompt(listed),
        *listed.instructions,
        *absences.notes.values(),
    ]
    loop_tools = LoopTools(listed.items, {tool.name for tool in request.tools})
    return "\n\n".join(filter(None, blocks)), ServerTools(job, listed, loop_tools, context)


def _approver(job: Job) -> Approver:
    engine, plan = job.engine, job.plan
    approvals = engine.state.approvals
    return Approver(job.run, approvals, engine.webhooks, plan.route.profile, plan.profile)


async def _context(job: Job, absences: Absences) -> ToolContext:
    run, request = job.run, job.run.request
    return ToolContext(
        run.id,
        run.caller,
        request.hints.conversation_id,
        await job.runtime.toolkit.workspace_of(run.caller),
        user=request.hints.user or request.params.get("user"),
        on_skipped=absences.add,
        callers_object=job.plan.context,
        read_messages=lambda: (*run.request.messages, *run.transcript),
    )
