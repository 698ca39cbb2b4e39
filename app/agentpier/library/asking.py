"""`run` and `stream`, which a runner and a conversation have in common."""

from abc import ABC, abstractmethod
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, overload

from agentpier.core.errors import InvalidArgument
from agentpier.core.messages import Json
from agentpier.library.arguments import Arguments
from agentpier.library.output import OutputType, output_type
from agentpier.library.results import Listener, RunResult, RunStream

T = TypeVar("T")
Prompt = str | Sequence[Json]
"""A user's message, or several as chat-completions messages."""

_OWN = ("output", "output_retries", "context", "conversation_id", "on_event")


@dataclass(frozen=True, repr=False)
class Question:
    """One call of `run` or `stream`, checked."""

    messages: list[Json]
    arguments: Arguments
    output: OutputType[Any] | None
    output_retries: int
    context: object
    conversation_id: str | None
    listeners: Sequence[Listener]


def question_of(
    prompt: Prompt,
    /,
    *,
    output: Any = None,
    output_retries: int = 2,
    context: object = None,
    conversation_id: str | None = None,
    on_event: Listener | None = None,
    **given: Any,
) -> Question:
    if not isinstance(prompt, Sequence):
        kind = type(prompt).__name__
        message = f"Invalid `prompt`: it is text or a list of messages, and not {kind}."
        raise InvalidArgument(message, param="prompt")
    if not (isinstance(output_retries, int) and output_retries >= 0):
        message = "Invalid `output_retries`: it is a whole number, from 0."
        raise InvalidArgument(message, param="output_retries")
    if output is not None and (given.get("response_format") or given.get("n") not in (None, 1)):
        message = (
            "`output` gives one object in its own format: leave out `response_format` and `n`."
        )
        raise InvalidArgument(message, param="output")
    return Question(
        [{"role": "user", "content": prompt}] if isinstance(prompt, str) else [*prompt],
        Arguments.read(given, _OWN),
        None if output is None else output_type(output),
        output_retries,
        context,
        conversation_id,
        [on_event] if on_event else [],
    )


class Asking(ABC):
    @abstractmethod
    async def _answer(self, question: Question) -> RunResult[Any]: ...

    @overload
    async def run(
        self,
        prompt: Prompt,
        *,
        output: None = None,
        context: object = None,
        conversation_id: str | None = None,
        on_event: Listener | None = None,
        **arguments: Any,
    ) -> RunResult[str]: ...
    @overload
    async def run(
        self,
        prompt: Prompt,
        *,
        output: type[T],
        output_retries: int = 2,
        context: object = None,
        conversation_id: str | None = None,
        on_event: Listener | None = None,
        **arguments: Any,
    ) -> RunResult[T]: ...
    @overload
    async def run(self, prompt: Prompt, *, output: object, **arguments: Any) -> RunResult[Any]: ...
    async def run(self, prompt: Prompt, **arguments: Any) -> RunResult[Any]:
        """Run to the end. `arguments` are a profile's keys, `gates`, and a chat's fields.

        `output` is the type of the answer. `context` is any object of the caller's, which tools,
        gates and prompt functions find in their `ToolContext`, and which goes nowhere else.
        """
        return await self._answer(question_of(prompt, **arguments))

    @overload
    def stream(
        self, prompt: Prompt, *, output: None = None, **arguments: Any
    ) -> RunStream[str]: ...
    @overload
    def stream(self, prompt: Prompt, *, output: type[T], **arguments: Any) -> RunStream[T]: ...
    @overload
    def stream(self, prompt: Prompt, *, output: object, **arguments: Any) -> RunStream[Any]: ...
    def stream(self, prompt: Prompt, **arguments: Any) -> RunStream[Any]:
        """Like `run`, but gives the events as they happen, and the `result` afterwards."""
        arguments["stream"] = True
        question = question_of(prompt, **arguments)

        def start(listener: Listener) -> Coroutine[Any, Any, RunResult[Any]]:
            return self._answer(replace(question, listeners=[*question.listeners, listener]))

        return RunStream(start)
