"""The runner that `create_runner` gives."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from agentpier.core.approvals import Decision
from agentpier.core.errors import AgentpierError, ConfigError
from agentpier.core.messages import Json, Message
from agentpier.core.models import Model
from agentpier.library.arguments import Arguments, cause_of, checked_model
from agentpier.library.asking import Asking, Question
from agentpier.library.conversation import Conversation
from agentpier.library.planning import Planner
from agentpier.library.results import RunResult
from agentpier.library.routing import destination
from agentpier.library.running import LibraryRun, on_top, require_built
from agentpier.routing.route import Route
from agentpier.runs.engine import Engine
from agentpier.runs.report import describe_plan
from agentpier.telemetry.logs import Log

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class RunnerState:
    """What a run without arguments would use now. The route is None if there is none."""

    status: str
    """As in `GET /runtime`: `ready`, `loading`, `error`, `no-providers` or `no-active-model`."""
    error: str | None
    builds: int
    runs_in_flight: int
    runner: str | None = None
    provider: str | None = None
    model: str | None = None
    profile: str | None = None
    source: str | None = None
    reason: str | None = None
    tools: Sequence[str] = ()
    """Each as `toolset.tool`."""


class Agent(Asking):
    """Starts on first use; closes with `aclose`, `async with`, or the end of its event loop."""

    def __init__(
        self, engine: Engine, arguments: Arguments | None = None, verbose: Log | None = None
    ) -> None:
        self.engine = engine
        self.events = engine.bus
        contributions = engine.contributions
        self.add_tools = contributions.add_tools
        self.add_tool_factory = contributions.add_tool_factory
        self.add_skill = contributions.add_skill
        self.add_prompt = contributions.add_prompt
        self.add_mcp_server = contributions.add_mcp_server
        self.add_gate = contributions.add_gate
        self._verbose = verbose
        self._planner = Planner()
        self._first = arguments or Arguments()
        self._use(self._first)

    async def __aenter__(self) -> Self:
        await self.engine.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self.engine.aclose()

    def conversation(
        self, *, id: str | None = None, context: object = None, **arguments: Any
    ) -> Conversation:
        """A new conversation. `context` and `arguments` apply to each of its runs."""
        own = Arguments.read(arguments, ("id", "context"))
        return Conversation(self._begin, self._planner, own, context, id)

    async def state(self) -> RunnerState:
        await self.engine.catch_up()
        supervisor = self.engine.runtimes
        found: Json = {}
        status, error = supervisor.status, supervisor.error
        try:
            plan = await self._planner.plan(self._arguments, self.engine.runtime)
        except AgentpierError as failure:
            status, error = "error" if status == "ready" else status, error or failure.message
        else:
            found, is_connecting = await describe_plan("auto", plan, self.engine.runtime.snapshot)
            for model in plan.models[:1]:  # An object has names that the route does not know.
                found |= {"provider": model.provider, "model": model.info.name}
            if status in ("no-providers", "no-active-model"):  # That was before `set_model`.
                status, error = "ready", None
            if status == "ready" and "error" in found:
                status = "loading" if is_connecting else "error"
        return RunnerState(
            status=status,
            error=error or found.get("error"),
            builds=supervisor.builds,
            runs_in_flight=len(self.engine.active),
            source=found.get("runner_source"),
            tools=[tool["tool"] for tool in found.get("tools", ()) if not tool["denied"]],
            **{key: found.get(key) for key in ("runner", "provider", "model", "profile", "reason")},
        )

    async def rebuild(self) -> RunnerState:
        """Read everything again. If that fails it raises, and the last good setup stays in use."""
        await self.engine.start()
        await self.engine.rebuild()
        if self.engine.runtimes.has_failed or self.engine.runtime.toolkit.problems:
            raise ConfigError(self.engine.runtimes.error or "The rebuild failed.")
        return await self.state()

    async def set_model(self, model: str | Model | None) -> RunnerState:
        """Change the model for the runs that start from now on. None brings back the first one.

        If the model cannot be used this raises, and nothing changes.
        """
        model = checked_model(model)
        await require_built(self.engine)
        runtime, arguments = self.engine.runtime, self._first
        if model:
            change = Arguments(default=model, cause=cause_of("the argument of `set_model`", model))
            arguments = on_top(arguments, change, runtime)
        plan = await self._planner.plan(arguments, runtime)
        self._use(arguments)
        self.announce(plan.route)
        return await self.state()

    async def approve(self, approval_id: str, arguments: Json | None = None) -> bool:
        """Let a waiting call run, with `arguments` in place of its own. False if none waits."""
        decision = Decision(decision="approve", settled_by="library", arguments=arguments)
        return await self._decide(approval_id, decision)

    async def deny(self, approval_id: str, reason: str | None = None) -> bool:
        """Refuse a waiting call. The model sees the reason. False if none waits."""
        decision = Decision(decision="deny", settled_by="library", reason=reason)
        return await self._decide(approval_id, decision)

    def announce(self, route: Route) -> None:
        """Log which runner is in use, and why."""
        words = f"The runner is `{route.runner}`, with {route.name} on {route.source}: "
        words += f"{route.reason}."
        log.info("%s", words)
        if self._verbose:
            fields = {"msg": words, "levelname": "INFO", "created": time.time()}
            self._verbose.emit(logging.makeLogRecord(fields))
            self._verbose.flush()

    def _use(self, arguments: Arguments) -> None:
        """A run takes the arguments once, as it starts, so none that is under way is affected."""
        self._arguments = arguments
        self.engine.inputs.default_route = lambda snapshot: destination(arguments, snapshot).route()

    async def _begin(self, question: Question, history: list[Message] | None) -> LibraryRun:
        await require_built(self.engine)
        return LibraryRun(self.engine, question, self._arguments, history)

    async def _answer(self, question: Question) -> RunResult[Any]:
        running = await self._begin(question, None)
        return await running.result(self._planner)

    async def _decide(self, approval_id: str, decision: Decision) -> bool:
        await self.engine.start()
        return await self.engine.state.approvals.decide(approval_id, decision)
