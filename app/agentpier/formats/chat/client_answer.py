"""Writes a run's answer for a chat-completions client."""

from msgspec import Struct

from agentpier.core.answer import Answer, Choice
from agentpier.core.errors import AgentpierError, ContextOverflow
from agentpier.core.messages import (
    Block,
    Json,
    Native,
    Opaque,
    Reasoning,
    Refusal,
    Text,
    ToolCall,
    fields_of,
)
from agentpier.core.parts import (
    CallDelta,
    CallStart,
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
from agentpier.formats.chat.quirks import FORMAT, MESSAGE_EXTRAS
from agentpier.formats.codec import encode, encode_line, without_separators
from agentpier.formats.framing import sse

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_SERVICE_TIERS = ("auto", "default", "flex", "scale", "priority")


def envelope(error: AgentpierError) -> Json:
    default = "server_error" if error.status >= 500 else "invalid_request_error"
    kind = _ERROR_TYPES.get(error.status, default)
    message = _too_long(error) if isinstance(error, ContextOverflow) else error.message
    return {"error": {"message": message, "type": kind, "param": error.param, "code": error.code}}


def _too_long(error: ContextOverflow) -> str:
    """Many clients look for OpenAI's words rather than its code."""
    if error.tokens and error.limit:
        return (
            f"This model's maximum context length is {error.limit} tokens. However, your messages "
            f"resulted in {error.tokens} tokens. ({error.message})"
        )
    return f"Your input exceeds the context window of this model. ({error.message})"


class _ChunkChoice(Struct, omit_defaults=True, gc=False):
    index: int
    delta: Json
    finish_reason: str | None
    logprobs: object = None


class ChatEncoder(Struct):
    _include_usage: bool
    knows_only_functions: bool = False
    """The client takes a plain-text tool's input as a function's `arguments`."""
    _usage: Usage | None = None
    _opening: bytes = b""
    """Every chunk begins with the same fields, so they are encoded once."""
    _around_text: list[bytes] | None = None
    """What stands before and after the first choice's text in a chunk is also encoded once."""
    _opened_choices: set[int] = set()
    _custom_calls: set[tuple[int, int]] | None = None

    def whole(self, run: Run, answer: Answer) -> bytes:
        completion = _identity(run, "chat.completion")
        choices = completion["choices"] = []
        for index in sorted(answer.choices):
            choices.append(_choice(index, answer.choices[index], self.knows_only_functions))
        if answer.usage:
            completion["usage"] = _usage(answer.usage)
        if (finish := answer.first.finish) and finish.native:
            completion |= _upstream_facts(finish.native)
        return encode_line(completion)

    def frames(self, run: Run, parts: list[Part]) -> bytes:
        if not self._opening:
            identity = _identity(run, "chat.completion.chunk")
            if self._include_usage:
                identity["usage"] = None
            self._opening = b"data: " + encode(identity)[:-1]
        frames = []
        for part in parts:
            if type(part) is TextDelta and self._around_text and not (part.choice or part.logprobs):
                frames.append(encode(part.text).join(self._around_text))
            else:
                frames.append(self._frame(part))
        data = b"".join(frames)
        return data if data.isascii() else without_separators(data)

    def end(self, run: Run) -> bytes:
        if not (self._include_usage and self._usage):
            return b"data: [DONE]\n\n"
        chunk = _identity(run, "chat.completion.chunk")
        return sse(chunk | {"choices": [], "usage": _usage(self._usage)}) + b"data: [DONE]\n\n"

    def error(self, run: Run, error: AgentpierError) -> bytes:
        return sse(envelope(error))

    def _frame(self, part: Part) -> bytes:
        if type(part) is TextDelta:
            return self._text(part)
        if delta := self._delta(part):
            scores = part.logprobs if type(part) is RefusalDelta else None
            logprobs = scores and _logprobs(scores, is_refusal=True)
            return self._chunk(part.choice, delta, None, logprobs)
        if type(part) is Finish:
            facts = _upstream_facts(part.native) if part.native else None
            return self._chunk(part.choice, {}, part.reason, fields=facts)
        if type(part) is Status:
            # Open WebUI shows this as a status line, and the SDKs ignore it.
            event = {"type": "status", "data": {"description": part.text, "done": part.done}}
            return self._chunk(0, {}, fields={"event": event})
        if type(part) is Usage:
            self._usage = part
        return b""

    def _text(self, part: TextDelta) -> bytes:
        logprobs = part.logprobs and _logprobs(part.logprobs, is_refusal=False)
        frame = self._chunk(part.choice, {"content": part.text}, None, logprobs)
        if not (part.choice or self._around_text):
            self._around_text = self._chunk(0, {"content": ""}).rsplit(b'""', 1)
        return frame

    def _delta(self, part: Part) -> Json | None:
        if type(part) is ReasoningDelta:
            return {"reasoning_content": part.text, "reasoning": part.text}
        if type(part) is CallDelta:
            if self._custom_calls and (part.choice, part.index) in self._custom_calls:
                return {"tool_calls": [{"index": part.index, "custom": {"input": part.arguments}}]}
            return {
                "tool_calls": [{"index": part.index, "function": {"arguments": part.arguments}}]
            }
        if type(part) is CallStart:
            if is_custom := part.is_text and not self.knows_only_functions:
                self._custom_calls = self._custom_calls or set()
                self._custom_calls.add((part.choice, part.index))
            return {"tool_calls": [{"index": part.index} | _call(part, "", is_custom)]}
        if type(part) is RefusalDelta:
            return {"refusal": part.text}
        return fields_of(part.native, MESSAGE_EXTRAS) if type(part) is OpaquePart else None

    def _chunk(
        self,
        index: int,
        delta: Json,
        finish_reason: str | None = None,
        logprobs: object = None,
        fields: Json | None = None,
    ) -> bytes:
        if index not in self._opened_choices:
            self._opened_choices.add(index)
            delta = {"role": "assistant"} | delta
        choice = encode(_ChunkChoice(index, delta, finish_reason, logprobs or None))
        opening = b"%b,%b" % (self._opening, encode(fields)[1:-1]) if fields else self._opening
        return b'%b,"choices":[%b]}\n\n' % (opening, choice)


def _identity(run: Run, kind: str) -> Json:
    return {
        "id": f"chatcmpl-{run.id.removeprefix('run_')}",
        "object": kind,
        "created": int(run.started),
        "model": run.model or run.request.model,
    }


def _upstream_facts(native: Native) -> Json:
    facts = native.fields if native.format == FORMAT else {}
    if "service_tier" in facts and facts["service_tier"] not in _SERVICE_TIERS:
        facts = facts.copy()
        del facts["service_tier"]  # Other vendors name tiers that typed clients refuse.
    return facts


def _call(call: CallStart | ToolCall, text: str, is_custom: bool) -> Json:
    if is_custom:
        return {"id": call.id, "type": "custom", "custom": {"name": call.name, "input": text}}
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": text}}


def _choice(index: int, choice: Choice, knows_only_functions: bool) -> Json:
    texts, others = [], []
    for block in choice.message().content:
        if type(block) is Text:
            texts.append(block.text)
        else:
            others.append(block)
    message: Json = {"role": "assistant", "content": "".join(texts), "refusal": None}
    if others:
        _add_blocks(message, others, knows_only_functions)
        if not texts and (message["refusal"] or "tool_calls" in message):
            message["content"] = None
    scores = choice.logprobs
    return {
        "index": index,
        "message": message,
        "logprobs": _logprobs(scores, is_refusal=bool(message["refusal"])) if scores else None,
        "finish_reason": choice.finish and choice.finish.reason,
    }


def _add_blocks(message: Json, blocks: list[Block], knows_only_functions: bool) -> None:
    thoughts, refusals = [], []
    for block in blocks:
        if type(block) is ToolCall:
            call = _call(block, block.arguments, block.is_text and not knows_only_functions)
            message.setdefault("tool_calls", []).append(call)
        elif type(block) is Reasoning:
            thoughts.append(block.text)
        elif type(block) is Refusal:
            refusals.append(block.text)
        elif type(block) is Opaque:
            message |= fields_of(block.native, MESSAGE_EXTRAS)
    if refusals:
        message["refusal"] = "".join(refusals)
    if thought := "".join(thoughts):
        message["reasoning_content"] = message["reasoning"] = thought


def _logprobs(scores: list[Json], *, is_refusal: bool) -> Json:
    return {"content": None if is_refusal else scores, "refusal": scores if is_refusal else None}


def _usage(usage: Usage) -> Json:
    inputs = {"cached_tokens": usage.cached_tokens}
    outputs = {"reasoning_tokens": usage.reasoning_tokens}
    if usage.cache_write_tokens:
        inputs["cache_write_tokens"] = usage.cache_write_tokens
    if usage.native and (details := fields_of(usage.native, FORMAT)):
        inputs, outputs = details.get("input", {}) | inputs, details.get("output", {}) | outputs
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": inputs,
        "completion_tokens_details": outputs,
    }
