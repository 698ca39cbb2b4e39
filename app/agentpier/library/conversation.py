"""A conversation that keeps its own history."""

import asyncio
import dataclasses
import os
import secrets
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from agentpier.config.atomic import replace_file
from agentpier.core.errors import InvalidArgument
from agentpier.core.messages import Message, ToolCall, ToolResult
from agentpier.core.per_loop import per_loop
from agentpier.core.run import Run
from agentpier.library.arguments import Arguments
from agentpier.library.asking import Asking, Question
from agentpier.library.planning import Planner
from agentpier.library.results import RunResult
from agentpier.library.running import LibraryRun

Begin = Callable[[Question, list[Message]], Awaitable[LibraryRun]]


class _Saved(Struct):
    version: Literal[1]
    id: str
    messages: list[Message]


class Conversation(Asking):
    """Each run sees all earlier turns, the server's tool calls and their results among them.

    Runs that are started together take turns.
    """

    def __init__(
        self, begin: Begin, planner: Planner, arguments: Arguments, context: object, id: str | None
    ) -> None:
        self.id = id or f"conv_{secrets.token_hex(12)}"
        """The `conversation_id` of its runs."""
        self._begin = begin
        self._planner = planner
        self._arguments = arguments
        self._context = context
        self._messages: list[Message] = []

    @property
    def messages(self) -> Sequence[Message]:
        return tuple(self._messages)

    def clear(self) -> None:
        self._messages = []

    def to_json(self) -> str:
        """The id and the messages. Arguments and the context are the program's, and stay out."""
        return msgspec.json.encode(_Saved(1, self.id, self._messages)).decode()

    def load_json(self, text: str | bytes) -> Self:
        """Take the id and the messages that `to_json` gave, in place of the present ones."""
        data = text.encode() if isinstance(text, str) else text
        try:
            saved = msgspec.json.decode(data.removeprefix(b"\xef\xbb\xbf"), type=_Saved)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise InvalidArgument(f"This is not a saved conversation: {error}.") from None
        self.id, self._messages = saved.id, saved.messages
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Replace the file in one step. Only its owner can read it."""
        replace_file(Path(path).resolve(), self.to_json())

    def load(self, path: str | os.PathLike[str]) -> Self:
        return self.load_json(Path(path).read_bytes())

    async def _answer(self, question: Question) -> RunResult[Any]:
        async with per_loop(self, asyncio.Lock):
            question = dataclasses.replace(
                question,
                arguments=self._arguments.then(question.arguments),
                context=self._context if question.context is None else question.context,
                conversation_id=question.conversation_id or self.id,
            )
            running = await self._begin(question, self._messages)
            try:
                result = await running.result(self._planner)
            except BaseException:
                if _ran_tools(running.run):  # The model must know, or it would run them again.
                    self._keep(running.run)
                raise
            self._keep(running.run)
            calls = _unanswered(self._messages) if result.tool_calls else []
            return dataclasses.replace(result, tool_calls=calls)

    def _keep(self, run: Run) -> None:
        """The turns count as the gateway's own, which lets compaction shorten them for a model."""
        turns = [*run.transcript]
        if run.results:  # Some of the last turn's calls had ended when the run was stopped.
            turns.append(Message("tool", [*run.results.values()]))
        kept = [replace(turn, is_restored=True) for turn in turns if turn.content]
        self._messages = [*run.request.messages, *kept]


def _ran_tools(run: Run) -> bool:
    return any(event.type == "agent.tool.start" for event in run.events)


def _unanswered(messages: list[Message]) -> list[ToolCall]:
    """The last turn's calls for the caller, with the ids that they have in the history."""
    last = messages[-1]
    answered = {block.call_id for block in last.content if type(block) is ToolResult}
    turn = messages[-2] if last.role == "tool" else last
    return [call for call in turn.calls if call.id not in answered]
