"""The engine in-process, for programs that want no server."""

import asyncio
import dataclasses
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self, TypedDict, Unpack

from pydantic import ValidationError

from agentpier.config.schema import Profile
from agentpier.config.setup import Sources
from agentpier.core.answer import Answer
from agentpier.core.context import Runner
from agentpier.core.errors import ConfigError, InvalidRequest
from agentpier.core.events import Event
from agentpier.core.messages import Json, ToolCall
from agentpier.core.models import Model
from agentpier.core.request import ADMIN, Hints
from agentpier.core.run import Run
from agentpier.formats.chat import client_request as dialect
from agentpier.routing.resolver import AUTO, resolve
from agentpier.routing.route import Route
from agentpier.runs.chat import Chat
from agentpier.runs.engine import Engine
from agentpier.runs.lifecycle import perform
from agentpier.runs.operations import Job
from agentpier.runtime.discovery import LoginProbe, look_for_ollama_once
from agentpier.runtime.loading import BuildInputs, first_snapshot
from agentpier.telemetry.bus import EventBus
from agentpier.telemetry.logs import Log

Prompt = str | Sequence[Json]
"""A user's message, or a conversation as chat-completions messages."""

_GUARDS = (
    "max_turns", "token_budget", "turn_timeout", "tool_timeout", "approval_timeout",
    "max_result_chars", "max_repeats", "compaction", "tool_search", "tool_search_model",
    "code_mode",
)  # fmt: skip
_PROFILE_ONLY = Profile.model_fields.keys() - {*_GUARDS, "model", "tools", "provider"}


@dataclass(frozen=True)
class RunResult:
    text: str
    turns: int
    finish_reason: str | None
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    tool_calls: list[ToolCall]
    """Calls of the tools that were passed as `tools=`, for the caller to answer."""
    run_id: str
    model: str | None


@dataclass(frozen=True)
class _GuardedChat:
    """A chat whose caller has set guards of its own, in place of the profile's."""

    guards: Json

    async def read(self) -> Self:
        return self

    async def do(self, job: Job) -> Answer:
        if self.guards:
            profile = job.plan.profile.model_copy(update=self.guards)
            job.plan = dataclasses.replace(job.plan, profile=profile)
        return await Chat().do(job)


def _guards(fields: Json) -> Json:
    """Take the guards out of `fields`. Sent to a provider, a profile's key would do nothing."""
    if misplaced := sorted(fields.keys() & _PROFILE_ONLY):
        raise InvalidRequest(
            f"`{misplaced[0]}` is not an argument of a run. Set it in a profile, and name that "
            "profile as the `model`.",
            param=misplaced[0],
        )
    given = {name: fields.pop(name) for name in _GUARDS if name in fields}
    try:
        return Profile.model_validate(given).model_dump(exclude_unset=True)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        raise InvalidRequest(f"Invalid `{name}`: {problem['msg']}.", param=name) from None


class Agent:
    """Starts on first use; closes with `aclose`, `async with`, or the end of its event loop."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.events = engine.bus
        contributions = engine.contributions
        self.add_tools = contributions.add_tools
        self.add_tool_factory = contributions.add_tool_factory
        self.add_skill = contributions.add_skill
        self.add_prompt = contributions.add_prompt
        self.add_mcp_server = contributions.add_mcp_server
        self.add_gate = contributions.add_gate

    async def __aenter__(self) -> Self:
        await self.engine.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self.engine.aclose()

    async def run(
        self,
        prompt: Prompt,
        *,
        conversation_id: str | None = None,
        on_event: Callable[[Event], None] | None = None,
        **fields: Any,
    ) -> RunResult:
        """Run to the end. `fields` are a chat completion's, such as `model`, and any guards."""
        guards = _guards(fields)
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else [*prompt]
        request, _ = dialect.decode({"messages": messages, **fields}, {})
        request.hints = Hints(conversation_id=conversation_id)
        # The last good runtime may lack a gate that code has just added, so must not stand in.
        if not await self.engine.catch_up():
            raise ConfigError(self.engine.runtimes.error or "The rebuild failed.")
        run = Run(request, ADMIN, self.engine.bus.publish)
        if on_event is not None:
            run.listeners.append(on_event)
        answer = await perform(self.engine, run, _GuardedChat(guards).read)
        message, usage = answer.first.message(), answer.usage
        return RunResult(
            text=message.text,
            turns=run.iterations,
            finish_reason=run.finish_reason,
            input_tokens=usage.input_tokens if usage else None,
            output_tokens=usage.output_tokens if usage else None,
            cost_usd=run.cost_usd,
            tool_calls=message.calls,
            run_id=run.id,
            model=run.model,
        )

    async def stream(self, prompt: Prompt, **fields: Any) -> AsyncIterator[Event]:
        """Yield the run's events, then raise if it failed. Closing this early aborts the run."""
        queue: asyncio.Queue[Event | None] = asyncio.Queue()
        fields["stream"] = True
        task = asyncio.create_task(self.run(prompt, on_event=queue.put_nowait, **fields))
        task.add_done_callback(lambda _: queue.put_nowait(None))
        try:
            while (event := await queue.get()) is not None:
                yield event
            task.result()
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)


class Selection(NamedTuple):
    runner: Agent
    source: str
    reason: str


class Options(TypedDict, total=False):
    """Each wins over the `AP_*` variable of the same meaning."""

    runner: Runner | str | None
    model: Model | str | None
    provider: str | None
    model_id: str | None
    tier: str | None
    event_bus: EventBus | None
    verbose: bool
    fallback_to_mock: bool | None
    config: str | Path | None


def create_engine(**options: Unpack[Options]) -> Engine:
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"Unknown option: {', '.join(sorted(unknown))}.")
    runner, model = options.get("runner"), options.get("model")
    if isinstance(runner, type) or isinstance(model, type):
        raise TypeError("`runner` and `model` take an object, such as MockRunner(), not a class.")
    name = model if isinstance(model, str) else options.get("model_id") or options.get("tier")
    overrides = {
        key: options.get(key) for key in ("provider", "tier", "fallback_to_mock", "config")
    }
    overrides |= {"runner": runner if isinstance(runner, str) else None, "model": name}
    engine = Engine(
        Sources(overrides=overrides),
        runner=None if isinstance(runner, str) else runner,
        model=None if isinstance(model, str) else model,
        bus=options.get("event_bus"),
    )
    if options.get("verbose"):
        engine.observers.append(Log().add_run)
    return engine


def create_runner(**options: Unpack[Options]) -> Selection:
    """Climb the ladder, or raise an error that lists every way to get a provider."""
    engine = create_engine(**options)
    # In a thread with a loop of its own, because the caller may or may not be inside one.
    with ThreadPoolExecutor(1) as pool:
        route = pool.submit(asyncio.run, _default_route(engine.inputs)).result()
    return Selection(Agent(engine), route.source, route.reason)


async def _default_route(inputs: BuildInputs) -> Route:
    snapshot = first_snapshot(inputs.sources.read(), inputs)
    snapshot = await look_for_ollama_once(snapshot)
    return resolve(AUTO, await LoginProbe().look(snapshot, is_asked_for=False))
