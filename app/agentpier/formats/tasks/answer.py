"""Passes a task's answer on, and reads from it what it cost."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from agentpier.core.errors import UpstreamError
from agentpier.core.messages import Json
from agentpier.core.parts import Finish, Medium, Part, Payload, Unit, Usage
from agentpier.core.tasks import TaskRequest
from agentpier.formats.codec import read_upstream, unreadable
from agentpier.formats.decoder import Decoder, ended_early
from agentpier.formats.failures import upstream_error
from agentpier.formats.framing import sse

JSON = "application/json"
EVENTS = "text/event-stream; charset=utf-8"
DONE = b"data: [DONE]\n\n"

_OBJECT = msgspec.json.Decoder(Json)
_NO_ROUTE = (404, "upstream_bad_response")


class _Details(Struct):
    audio_tokens: int | None = None
    image_tokens: int | None = None
    cached_tokens: int | None = None


class _Figures(Struct):
    """Each API has its own names for the same few figures."""

    input_tokens: int | None = None
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    cost: float | None = None
    input_token_details: _Details | None = None
    input_tokens_details: _Details | None = None
    prompt_tokens_details: _Details | None = None


class TaskDecoder(Decoder):
    """A client that asks for a stream gets one, even from a provider that answers all at once."""

    required: ClassVar[str | None] = None
    """A field that every whole answer has."""
    last_events: ClassVar[tuple[str, ...]] = ()
    """The types of event that end a stream."""
    output: ClassVar[Medium | None] = None
    """What the answer's tokens are, if they are not text."""

    def __init__(self, request: TaskRequest) -> None:
        self.request = request
        self.usage = Usage()
        self.is_finished = False

    def whole(self, body: bytes, parts: list[Part], /) -> None:
        answer = self.read(body)
        if self.required and self.required not in answer:
            raise unreadable(f"It has no `{self.required}`")
        self.note(answer)
        if self.request.stream:
            parts.append(Payload(b"".join(self.as_stream(answer)), EVENTS, is_last=True))
        else:
            parts.append(Payload(self.shown(answer, body), JSON, is_last=True))
        self.is_finished = True

    def frame(self, data: bytes, parts: list[Part]) -> None:
        if data.strip() == b"[DONE]":
            self.done = True
        elif frame := self.passed_on(self.read(data)):
            parts.append(Payload(frame, EVENTS, is_last=self.done))

    def close(self, parts: list[Part]) -> None:
        if not self.is_finished:
            raise ended_early()
        parts.append(Finish("stop"))
        parts.append(self.usage)

    def held_usage(self) -> Usage | None:
        return None if self.usage == Usage() else self.usage

    def failure(self, status: int, body: bytes) -> UpstreamError:
        error = upstream_error(status, body)
        # llama.cpp says 501 of a task that it was not started for, which no retry would cure.
        if status == 501:
            error.status, error.code = 400, "unsupported_feature"
        elif status == 405 or (error.status, error.code) == _NO_ROUTE:
            message = (
                f"It has no route for {self.request.task} (HTTP {status}). If its other routes "
                "work, it does not offer this one: choose another provider's model."
            )
            return UpstreamError(message, status=400, code="unsupported_feature", param="model")
        return error

    def note(self, answer: Json) -> None:
        """Take the figures from a whole answer or an event."""
        with suppress(msgspec.ValidationError):
            if tokens := self._tokens(msgspec.convert(answer.get("usage"), _Figures)):
                tokens.units, self.usage = self.usage.units, tokens

    def count(self, unit: Unit, amount: Any) -> None:
        """Note a figure of the provider's, if it makes sense."""
        with suppress(TypeError, ValueError):
            if 0 <= (number := amount if type(amount) is int else float(amount)) < 10**9:
                self.usage.units = {unit: number}

    def shown(self, answer: Json, body: bytes) -> bytes:
        """A whole answer as the client gets it."""
        return body

    def as_stream(self, answer: Json) -> Iterable[bytes]:
        raise unreadable("It is JSON, and not a stream")

    def passed_on(self, event: Json) -> bytes:
        """An event's frame for the client."""
        self.note(event)
        if event.get("type") in self.last_events:
            self.is_finished = self.done = True
        return named(event)

    def read(self, data: bytes) -> Json:
        answer = read_upstream(data, _OBJECT)
        if answer.get("error") or answer.get("type") == "error":
            raise upstream_error(None, answer)
        return answer

    def _tokens(self, said: _Figures) -> Usage | None:
        written = said.output_tokens or said.completion_tokens or 0
        read = said.input_tokens or said.prompt_tokens or max((said.total_tokens or 0) - written, 0)
        if not (read or written):
            return None
        details = said.input_token_details or said.input_tokens_details
        details = details or said.prompt_tokens_details or _Details()
        media: dict[Medium, int] = {self.output: written} if self.output else {}
        media |= {
            "audio_input": details.audio_tokens or 0,
            "image_input": details.image_tokens or 0,
        }
        return Usage(read, written, details.cached_tokens or 0, cost_usd=said.cost, media=media)


def named(event: Json) -> bytes:
    """An event's frame, under the name of its `type` if that can be a name."""
    kind = event.get("type")
    return sse(event, kind if isinstance(kind, str) and kind.isprintable() else None)


def choices_of(answer: Json) -> list[Json]:
    choices = answer.get("choices")
    return [each for each in choices if type(each) is dict] if type(choices) is list else []


def has_finish(event: Json) -> bool:
    return any(choice.get("finish_reason") for choice in choices_of(event))
