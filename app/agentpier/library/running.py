"""Takes one question through the lifecycle."""

import dataclasses
from functools import partial
from typing import Any

from agentpier.core.answer import Answer
from agentpier.core.errors import ConfigError
from agentpier.core.messages import Message
from agentpier.core.request import ADMIN, Hints
from agentpier.core.run import Run
from agentpier.formats.chat import client_request as dialect
from agentpier.library.arguments import Arguments
from agentpier.library.asking import Question
from agentpier.library.output import OutputRunner
from agentpier.library.planning import Planner
from agentpier.library.results import RunResult
from agentpier.routing.resolver import AUTO
from agentpier.runs.chat import Chat
from agentpier.runs.engine import Engine
from agentpier.runs.lifecycle import perform
from agentpier.runtime.plan import Plan
from agentpier.runtime.runtime import Runtime


class LibraryRun:
    """With a `history`, the caller keeps the turns, and the store neither gets nor adds any."""

    def __init__(
        self,
        engine: Engine,
        question: Question,
        defaults: Arguments,
        history: list[Message] | None = None,
    ) -> None:
        self._engine = engine
        self._question = question
        self._defaults = defaults
        self._has_history = history is not None
        self._output: OutputRunner[Any] | None = None
        asked = defaults.then(question.arguments)
        body = {**asked.request, "messages": question.messages, "model": asked.name or AUTO}
        request, _ = dialect.decode(body, {})
        request.messages[:0] = history or ()
        request.hints = Hints(conversation_id=question.conversation_id)
        self.run = Run(request, ADMIN, engine.bus.publish)
        self.run.listeners += question.listeners  # type: ignore[arg-type]

    async def result(self, planner: Planner) -> RunResult[Any]:
        engine, run = self._engine, self.run
        answer = await perform(engine, run, _chat, find_plan=partial(self._plan, planner))
        message, usage = answer.first.message(), answer.usage
        if self._has_history and not run.transcript:  # A runner of the caller's own keeps none.
            run.transcript.append(message)
        return RunResult(
            text=run.transcript[-1].text if self._output else message.text,
            turns=run.iterations,
            finish_reason=run.finish_reason or _finish_reason(answer),
            input_tokens=usage.input_tokens if usage else None,
            output_tokens=usage.output_tokens if usage else None,
            cost_usd=run.cost_usd,
            tool_calls=message.calls,
            run_id=run.id,
            model=run.model,
            _output=self._output.value if self._output else message.text,
        )

    async def _plan(self, planner: Planner, runtime: Runtime, _model: str) -> Plan:
        """The plan comes from all of the run's arguments, and the model's name is among them."""
        question = self._question
        plan = await planner.plan(on_top(self._defaults, question.arguments, runtime), runtime)
        if question.output:
            self._output = OutputRunner(plan.runner, question.output, question.output_retries)
        return dataclasses.replace(
            plan,
            runner=self._output or plan.runner,
            context=question.context,
            remembers=not self._has_history,
        )


def on_top(defaults: Arguments, later: Arguments, runtime: Runtime) -> Arguments:
    """A profile that is chosen later has its own model, so it gets no earlier address or key."""
    chosen = later.name or later.default
    is_profile = isinstance(chosen, str) and runtime.is_profile(chosen)
    return (defaults.without_address() if is_profile else defaults).then(later)


async def require_built(engine: Engine) -> None:
    """The last good runtime may lack a gate that code has just added, so must not stand in."""
    if not await engine.catch_up():
        raise ConfigError(engine.runtimes.error or "The rebuild failed.")


async def _chat() -> Chat:
    return Chat()


def _finish_reason(answer: Answer) -> str | None:
    return answer.first.finish.reason if answer.first.finish else None
