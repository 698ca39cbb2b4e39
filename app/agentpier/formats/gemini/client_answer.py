"""Writes a run's answer for a Gemini client."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from agentpier.core.answer import Answer, Choice
from agentpier.core.errors import AgentpierError, ContextOverflow
from agentpier.core.messages import Block, Json, Reasoning, Refusal, Text, ToolCall, fields_of
from agentpier.core.parts import (
    BlockEnd,
    Embeddings,
    Finish,
    OpaquePart,
    Part,
    ReasoningDelta,
    RefusalDelta,
    Status,
    TextDelta,
    Usage,
)
from agentpier.core.run import Run
from agentpier.formats.codec import arguments_of, encode, encode_line, present
from agentpier.formats.embeddings import unpack
from agentpier.formats.gemini import FORMAT
from agentpier.formats.gemini.client_signatures import signature_for

StreamForm = Literal["array", "events", "events with bare errors"]

PING = b"\n\n"
"""Google's SDKs take a comment for the start of an error. White space also suits a JSON array."""

_FINISH_REASONS = {
    "stop": "STOP",
    "tool_calls": "STOP",
    "length": "MAX_TOKENS",
    "content_filter": "SAFETY",
}
_STATUSES = {
    400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 402: "RESOURCE_EXHAUSTED",
    403: "PERMISSION_DENIED", 404: "NOT_FOUND", 408: "DEADLINE_EXCEEDED", 409: "ABORTED",
    422: "FAILED_PRECONDITION", 424: "FAILED_PRECONDITION", 429: "RESOURCE_EXHAUSTED",
    499: "CANCELLED", 500: "INTERNAL", 501: "UNIMPLEMENTED", 503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}  # fmt: skip
_DETAIL = "type.googleapis.com/google.rpc."


def envelope(error: AgentpierError) -> Json:
    details = [{"@type": f"{_DETAIL}ErrorInfo", "reason": error.code, "domain": "agentpier"}]
    if error.retry_after is not None:
        delay = f"{max(math.ceil(error.retry_after), 1)}s"
        details.append({"@type": f"{_DETAIL}RetryInfo", "retryDelay": delay})
    status = _STATUSES.get(error.status) or _STATUSES[503 if error.status > 500 else 400]
    message = _overflow(error) if isinstance(error, ContextOverflow) else error.message
    return {
        "error": {"code": error.status, "message": message, "status": status, "details": details}
    }


def _overflow(error: ContextOverflow) -> str:
    tokens, limit = (f" ({count})" if count else "" for count in (error.tokens, error.limit))
    words = f"The input token count{tokens} exceeds the maximum number of tokens allowed{limit}."
    return error.message if words in error.message else f"{words} {error.message}"


class GeminiEncoder:
    """A stream sends prose as it comes. Calls must be whole, so they go in its last chunk."""

    def __init__(self, *, shows_thoughts: bool, form: StreamForm) -> None:
        self._shows_thoughts = shows_thoughts
        self._form = form
        self._opening = b"["
        self._held = Answer()

    def whole(self, run: Run, answer: Answer) -> bytes:
        candidates = [self._ended(index, answer.choices[index]) for index in sorted(answer.choices)]
        response = _response(run, candidates)
        if answer.usage:
            response["usageMetadata"] = _usage(answer.usage)
        if feedback := candidates[0].pop("promptFeedback", None):
            response["promptFeedback"] = feedback
            if feedback.get("blockReason"):
                del response["candidates"]
        return encode_line(response)

    def frames(self, run: Run, parts: list[Part]) -> bytes:
        shown: defaultdict[int, list[Json]] = defaultdict(list)
        for part in parts:
            if type(part) is TextDelta or type(part) is RefusalDelta:
                if part.text:
                    shown[part.choice].append({"text": part.text})
                if part.logprobs:
                    self._held.add([TextDelta("", part.choice, part.logprobs)])
            elif type(part) is ReasoningDelta:
                if part.text and self._shows_thoughts:
                    shown[part.choice].append({"text": part.text, "thought": True})
            elif type(part) is BlockEnd:
                if own := fields_of(part.native, FORMAT):
                    thought = {"thought": True} if part.kind == "reasoning" else {}
                    shown[part.choice].append({"text": "", **thought, **own})
            elif type(part) is OpaquePart:
                if own := fields_of(part.native, FORMAT):
                    shown[part.choice].append(own)
            elif type(part) is not Status:
                self._held.add([part])
        if not shown:
            return b""
        candidates = [_candidate(index, each) for index, each in shown.items()]
        return self._frame(encode_line(_response(run, candidates)))

    def end(self, run: Run) -> bytes:
        return self._frame(self.whole(run, self._held)) + (b"]" if self._form == "array" else b"")

    def error(self, run: Run, error: AgentpierError) -> bytes:
        """Older SDKs know only Google's bare line, and read it only if it arrives by itself."""
        data = encode_line(envelope(error))
        if self._form == "array":
            return self._frame(data) + b"]"
        return (self._frame(data) if self._form == "events" else b"") + data + b"\n"

    def _frame(self, data: bytes) -> bytes:
        if self._form != "array":
            return b"data: %b\n\n" % data
        opening, self._opening = self._opening, b",\n"
        return opening + data

    def _ended(self, index: int, choice: Choice) -> Json:
        parts = [part for block in choice.message().content if (part := self._part(block))]
        finish = choice.finish or Finish("stop")
        # The SDKs' chats forget a turn of which one chunk has no parts.
        candidate = _candidate(index, parts or [{"text": ""}])
        candidate["finishReason"] = _FINISH_REASONS[finish.reason]
        if choice.logprobs:
            candidate["logprobsResult"] = _logprobs(choice.logprobs)
        return candidate | fields_of(finish.native, FORMAT)

    def _part(self, block: Block) -> Json:
        """Empty for a block that says nothing to a Gemini client."""
        own = fields_of(block.native, FORMAT)
        if type(block) is ToolCall:
            call = {"id": own.get("id", block.id), "name": block.name, "args": arguments_of(block)}
            signature = signature_for(block.id) or own.get("thoughtSignature")
            return present(functionCall=call, thoughtSignature=signature)
        if type(block) is Reasoning:
            text = block.text if self._shows_thoughts else ""
            return {"text": text, "thought": True, **own} if text or own else {}
        if isinstance(block, (Text, Refusal)) and (block.text or own):
            return {"text": block.text, **own}
        return own


def encode_embeddings(embeddings: Embeddings, is_batch: bool) -> Iterator[bytes]:
    """A vector at a time, since as JSON they take five times the memory."""
    yield b'{"embeddings":[' if is_batch else b'{"embedding":'
    for index, packed in enumerate(embeddings.vectors):
        item = encode({"values": unpack(packed)})
        yield b"," + item if index else item
    if is_batch:
        yield b"]"
    if embeddings.input_tokens:
        yield b',"usageMetadata":{"promptTokenCount":%d}' % embeddings.input_tokens
    yield b"}"


def _response(run: Run, candidates: list[Json]) -> Json:
    model = run.model or run.request.model
    return {"candidates": candidates, "modelVersion": model, "responseId": run.id}


def _candidate(index: int, parts: list[Json]) -> Json:
    return {"content": {"role": "model", "parts": parts}, "index": index}


def _usage(usage: Usage) -> Json:
    thoughts = min(usage.reasoning_tokens, usage.output_tokens)
    return present(
        promptTokenCount=usage.input_tokens,
        candidatesTokenCount=usage.output_tokens - thoughts,
        totalTokenCount=usage.total_tokens,
        cachedContentTokenCount=usage.cached_tokens or None,
        thoughtsTokenCount=thoughts or None,
    )


def _logprobs(scores: list[Json]) -> Json:
    def token(score: Json) -> Json:
        return {"token": score.get("token"), "logProbability": score.get("logprob")}

    steps = [{"candidates": list(map(token, s.get("top_logprobs") or ()))} for s in scores]
    return {"chosenCandidates": list(map(token, scores)), "topCandidates": steps}
