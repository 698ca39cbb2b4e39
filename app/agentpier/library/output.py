"""Has a model answer with an object of the caller's type, and says so when it does not."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, Generic, TypeVar

from msgspec.structs import replace
from pydantic import Field, PydanticUserError, TypeAdapter, ValidationError, create_model

from agentpier.core.answer import Answer
from agentpier.core.compaction import UNCOMPACTED
from agentpier.core.context import RunContext, Runner
from agentpier.core.errors import (
    AgentpierError,
    ContextOverflow,
    GuardError,
    InvalidArgument,
    InvalidOutput,
    Unsupported,
    UpstreamError,
)
from agentpier.core.messages import Message, Refusal, Text
from agentpier.core.request import JsonFormat, Request
from agentpier.formats.json_prompt import correction, instruction
from agentpier.runners.guards import check_another_turn

T = TypeVar("T")

_PROBLEMS_TOLD = 10
_ABOUT_FORMAT = re.compile(r"json|schema|response.?(format|mime)|output.?(config|format)", re.I)


class OutputType(Generic[T]):
    """Providers want an object at the top, so any other type is asked for inside one."""

    def __init__(self, kind: Any) -> None:
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
            schema = self._adapter.json_schema()
            self._is_boxed = schema.get("type") != "object"
            if self._is_boxed:
                box = create_model("Answer", value=(Annotated[kind, Field()], ...))
                self._adapter, schema = TypeAdapter(box), box.model_json_schema()
        except (PydanticUserError, TypeError) as error:
            message = "Invalid `output`: it takes a type with a JSON schema, such as a model."
            raise InvalidArgument(message, param="output") from error
        name = re.sub(r"[^\w-]", "_", schema.get("title", "Answer"), flags=re.ASCII)[:64]
        self.format = JsonFormat(schema, name)

    def parse(self, text: str) -> T:
        """A model that is only asked in words may put a fence or a sentence around its JSON."""
        start, end = text.find("{"), text.rfind("}")
        found = self._adapter.validate_json(text[start : end + 1] if 0 <= start < end else text)
        value: T = found.value if self._is_boxed else found
        return value


_remembered_type = lru_cache(maxsize=128)(OutputType[Any])


def output_type(kind: Any) -> OutputType[Any]:
    return _remembered_type(kind) if isinstance(kind, type) else OutputType(kind)


@dataclass
class OutputRunner(Generic[T]):
    """Runs another runner until its answer is valid. It serves one run, and keeps the `value`."""

    inner: Runner
    kind: OutputType[T]
    retries: int
    value: T | None = None

    async def run(self, request: Request, context: RunContext) -> Answer:
        run, retries = context.run, self.retries
        request = replace(request, response_format=self.kind.format)
        while True:
            try:
                answer = await self.inner.run(request, context)
            except AgentpierError as error:
                if not (request.response_format and _refuses_format(error)):
                    raise
                # The loop goes on from the run's transcript, so no tool runs a second time.
                asked = [instruction(self.kind.format), *request.messages]
                request = replace(request, messages=asked, response_format=None)
                run.dropped.add("response_format")
                run.iterations -= 1
                continue
            if not run.transcript:  # A runner of the caller's own need not keep one.
                run.transcript.append(answer.first.message())
            if answer.first.message().calls:
                return answer
            turn = run.transcript[-1]
            _require_whole(turn, answer)
            try:
                self.value = self.kind.parse(turn.text)
                return answer
            except ValidationError as error:
                problems = _problems(error)
                if not (retries and _may_go_on(context)):
                    name = self.kind.format.name
                    message = f"The model's answer is not a valid `{name}`: {problems}"
                    raise InvalidOutput(message, turn.text) from error
            retries -= 1
            request = _asking_again(request, context, correction(self.kind.format, problems))


def _refuses_format(error: AgentpierError) -> bool:
    """Some models cannot follow a schema, and some cannot while they have tools."""
    if isinstance(error, Unsupported):
        return error.param == "response_format"
    is_refusal = isinstance(error, UpstreamError) and not isinstance(error, ContextOverflow)
    return is_refusal and error.status in (400, 422) and bool(_ABOUT_FORMAT.search(error.message))


def _require_whole(turn: Message, answer: Answer) -> None:
    """Asking again would only pay for the same end."""
    reason = answer.first.finish.reason if answer.first.finish else None
    refusal = "".join(block.text for block in turn.content if type(block) is Refusal)
    if refusal or reason == "content_filter":
        raise InvalidOutput("The model refused to answer.", refusal or turn.text)
    if reason == "length":
        raise InvalidOutput("The model's answer was cut off. Raise `max_tokens`.", turn.text)


def _problems(error: ValidationError) -> str:
    """The values are left out, because an error's message goes to the log and to history."""
    found = error.errors(include_input=False)[:_PROBLEMS_TOLD]
    places = (".".join(map(str, problem["loc"])) or "the answer" for problem in found)
    return "; ".join(f"{at}: {each['msg']}" for at, each in zip(places, found, strict=True)) + "."


def _may_go_on(context: RunContext) -> bool:
    context.run.repeats = 0
    with suppress(GuardError):
        check_another_turn(context.run, context.limits)
        return True
    return False


def _asking_again(request: Request, context: RunContext, words: str) -> Request:
    """The turns so far become history, since a transcript holds no message of the user's."""
    run = context.run
    earlier = [replace(turn, is_restored=True) for turn in run.transcript if turn.content]
    added = [*earlier, Message("user", [Text(words)])]
    run.request = replace(run.request, messages=run.request.messages + added)
    run.transcript.clear()
    run.compaction = replace(UNCOMPACTED, count=run.compaction.count)
    choice = "none" if request.tool_choice == "none" else None
    return replace(request, messages=request.messages + added, tool_choice=choice)
