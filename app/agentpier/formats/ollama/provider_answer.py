"""Reads the answer of `/api/chat`: lines of JSON, or one such object."""

from typing import Any

import msgspec
from msgspec import Struct

from agentpier.core.errors import UpstreamError
from agentpier.core.messages import Json
from agentpier.core.models import ModelInfo
from agentpier.core.parts import Part, ReasoningDelta, TextDelta, Usage
from agentpier.core.request import Request
from agentpier.formats.codec import encode, read_upstream
from agentpier.formats.decoder import CallNumbering, Decoder, ended_early
from agentpier.formats.failures import upstream_error
from agentpier.formats.framing import Lines
from agentpier.formats.ollama.failures import ollama_error
from agentpier.formats.ollama.think_tags import ThinkTags
from agentpier.formats.ollama.tools import demands_call, offered, read_call

_TOKENS_OF_AN_EMPTY_ANSWER = 3


class _Function(Struct):
    name: str
    arguments: Json | None = None


class _Call(Struct):
    function: _Function
    id: str | None = None


class _Message(Struct):
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[_Call] | None = None


class _Token(Struct):
    token: str = ""
    logprob: float = 0
    bytes: list[int] | None = None


class _Scored(_Token):
    top_logprobs: list[_Token] = []


class _Line(Struct):
    message: _Message | None = None
    logprobs: list[_Scored] | None = None
    done: bool = False
    done_reason: str | None = None
    prompt_eval_count: int = 0
    eval_count: int = 0
    error: Any = None


_LINE = msgspec.json.Decoder(_Line)


class OllamaDecoder(Decoder):
    framing = Lines

    def __init__(self, request: Request, model: ModelInfo) -> None:
        self._model = model.name
        self._tools = {tool.name for tool in offered(request)}
        self._demands_call = demands_call(request)
        self._may_write_call = bool(self._demands_call or (self._tools and request.response_format))
        # Holding text back costs nothing when the answer comes whole.
        might_reason = not request.stream and model.supports("reasoning") is not False
        self._tags = ThinkTags(may_be_open=might_reason or bool(model.facts.get("always_reasons")))
        self._calls = CallNumbering()
        self._held: list[str] = []
        self._logprobs: list[Json] = []
        self._has_text = False
        self._last: _Line | None = None

    def failure(self, status: int, body: bytes) -> UpstreamError:
        return ollama_error(self._model, status, body)

    def frame(self, data: bytes, parts: list[Part]) -> None:
        if not data.strip():
            return
        line = read_upstream(data, _LINE)
        if line.error:
            raise upstream_error(None, line.error)
        if message := line.message:
            if message.thinking:
                self._say(*self._tags.finish(), parts)
                parts.append(ReasoningDelta(message.thinking))
            if message.content:
                if line.logprobs:
                    self._logprobs += msgspec.to_builtins(line.logprobs)
                self._say(*self._tags.feed(message.content), parts)
            for call in message.tool_calls or ():
                self._say(*self._tags.finish(), parts)
                self._call(call.id, call.function.name, call.function.arguments or {}, parts)
        if line.done:
            self.done, self._last = True, line
            parts.append(Usage(line.prompt_eval_count, line.eval_count))

    whole = frame

    def close(self, parts: list[Part]) -> None:
        if self._last is None:
            raise ended_early()
        self._say(*self._tags.finish(), parts)
        text = "".join(self._held)
        if text and (call := read_call(text, self._tools)):
            self._call(None, call.name, call.arguments, parts)
        elif text and not self._demands_call:
            self._write_text(text, parts)
        if self._last.done_reason == "length":
            parts += self._calls.finish("length")
            return
        if not self._calls:
            self._check_no_call_was_lost(self._last.eval_count)
        parts += self._calls.finish("stop")

    def _check_no_call_was_lost(self, tokens: int) -> None:
        if self._demands_call:
            raise UpstreamError(
                "The model did not make the tool call that `tool_choice` demands. Try again, or "
                "use a larger model.",
                code="malformed_tool_call",
            )
        # Ollama swallows a call that it cannot parse, and answers 200 with nothing but a count.
        if self._tools and not self._has_text and tokens > _TOKENS_OF_AN_EMPTY_ANSWER:
            raise UpstreamError(
                f"The model wrote {tokens} tokens, but Ollama returned neither text nor a call, "
                "as it does for a malformed tool call. Try again, or use a larger model.",
                code="malformed_tool_call",
            )

    def _say(self, reasoning: str, text: str, parts: list[Part]) -> None:
        if reasoning:
            parts.append(ReasoningDelta(reasoning))
            if not text:
                self._logprobs = []
        if text and self._may_write_call:
            self._held.append(text)
        elif text:
            self._write_text(text, parts)

    def _write_text(self, text: str, parts: list[Part]) -> None:
        parts.append(TextDelta(text, logprobs=self._logprobs or None))
        self._logprobs = []
        self._has_text = self._has_text or not text.isspace()

    def _call(self, id: str | None, name: str, arguments: Json, parts: list[Part]) -> None:
        if self._demands_call and name not in self._tools:
            return
        key = len(self._calls)
        parts.append(self._calls.start(key, id, name))
        parts.append(self._calls.extend(key, encode(arguments).decode()))
