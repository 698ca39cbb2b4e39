"""Reads the answer of an upstream that speaks chat completions, streamed or whole."""

from collections.abc import Hashable
from typing import Any

import msgspec
from msgspec import Struct

from agentpier.core.errors import UpstreamError
from agentpier.core.messages import Json, Native
from agentpier.core.parts import (
    BlockEnd,
    FinishReason,
    Medium,
    OpaquePart,
    Part,
    ReasoningDelta,
    RefusalDelta,
    TextDelta,
    Usage,
)
from agentpier.formats.chat.quirks import FORMAT, MESSAGE_EXTRAS, SIGNED_REASONING
from agentpier.formats.codec import encode, present, read_upstream
from agentpier.formats.decoder import CallNumbering, Decoder, ended_early, too_many_choices
from agentpier.formats.failures import upstream_error
from agentpier.formats.limits import MAX_CHOICES

_FINISH_REASONS: dict[str, FinishReason] = {
    "length": "length",
    "max_tokens": "length",
    "max_output_tokens": "length",
    "model_length": "length",
    "model_context_window_exceeded": "length",
    "content_filter": "content_filter",
    "refusal": "content_filter",
}
_FAILED = ("error", "insufficient_system_resource")
_TICKS_PER_USD = 10**10


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: str | Json | None = None


class _Call(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Json | None = None
    provider_specific_fields: Json | None = None


class _Chunk(Struct, gc=False):
    """Mistral's `content` can be a list of these."""

    text: str = ""
    thinking: list["_Chunk"] = []


class _Delta(Struct, gc=False):
    content: str | list[_Chunk] | None = None
    refusal: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[Json] | None = None
    thinking_blocks: list[Json] | None = None
    reasoning_items: list[Json] | None = None
    tool_calls: list[_Call] | None = None
    annotations: list[Json] | None = None
    audio: Json | None = None
    images: list[Json] | None = None


class _Logprobs(Struct, gc=False):
    content: list[Json] | None = None
    refusal: list[Json] | None = None


class _Choice(Struct, gc=False):
    index: int = 0
    delta: _Delta | None = None
    message: _Delta | None = None
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None
    native_finish_reason: str | None = None
    error: Any = None


class _CostDetails(Struct, gc=False):
    upstream_inference_cost: float | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_cache_hit_tokens: int | None = None
    prompt_tokens_details: Json | None = None
    completion_tokens_details: Json | None = None
    cost: Any = None
    cost_details: _CostDetails | None = None
    is_byok: bool | None = None
    cost_in_usd_ticks: float | None = None


class _Groq(Struct, gc=False):
    usage: _Usage | None = None


class _Completion(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    x_groq: _Groq | None = None
    error: Any = None
    message: Any = None
    """vLLM, SGLang and LM Studio have sent errors inside a stream with only this field."""
    system_fingerprint: str | None = None
    service_tier: str | None = None


_COMPLETION = msgspec.json.Decoder(_Completion)


class ChatDecoder(Decoder, Struct):
    done: bool = False
    _choices: dict[int, "_ChoiceDecoder"] = {}
    _fingerprint: str | None = None
    _tier: str | None = None
    _has_usage: bool = False

    def frame(self, data: bytes, parts: list[Part]) -> None:
        if data == b"[DONE]":
            self.done = True
            return
        if not data:
            return
        completion = read_upstream(data, _COMPLETION)
        usage = completion.usage or (completion.x_groq.usage if completion.x_groq else None)
        self._has_usage = usage is not None
        self._tier = completion.service_tier or self._tier
        if usage:
            parts.append(_usage(usage, self._tier))
        if completion.error or (completion.message and not (completion.choices or usage)):
            raise upstream_error(None, completion.error or data)
        for choice in completion.choices or ():
            if (decoder := self._choices.get(choice.index)) is None:
                if len(self._choices) == MAX_CHOICES:
                    raise too_many_choices()
                decoder = _ChoiceDecoder(choice.index, CallNumbering(choice.index))
                self._choices[choice.index] = decoder
                self._fingerprint = completion.system_fingerprint
            decoder.read(choice, parts)

    whole = frame

    def close(self, parts: list[Part]) -> None:
        if 0 not in self._choices:
            raise ended_early()
        fields = {"system_fingerprint": self._fingerprint} if self._fingerprint else {}
        if self._tier:
            fields["service_tier"] = self._tier
        for choice in self._choices.values():
            # Some of OpenRouter's hosts give no reason, yet close with the bill and `[DONE]`.
            if self.done and self._has_usage:
                choice.reason = choice.reason or "stop"
            choice.close(Native(FORMAT, fields) if fields else None, parts)


class _ChoiceDecoder(Struct):
    _index: int
    _calls: CallNumbering
    _open: dict[int | None, tuple[Hashable, str | None]] = {}
    _placeholders: dict[Hashable, str] = {}
    """The arguments of each call that has had no real ones yet."""
    _signed: dict[str, list[Json]] = {}
    reason: FinishReason | None = None

    def read(self, choice: _Choice, parts: list[Part]) -> None:
        if choice.error or choice.finish_reason in _FAILED:
            stopped = f"Generation stopped with `{choice.finish_reason}`."
            raise upstream_error(None, choice.error or stopped)
        if delta := choice.delta or choice.message:
            if reasoning := delta.reasoning_content or delta.reasoning:
                parts.append(ReasoningDelta(reasoning, self._index))
            if delta.reasoning_details or delta.thinking_blocks or delta.reasoning_items:
                self._keep_signed(delta)
            text = delta.content
            if isinstance(text, list):
                text = self._read_chunks(text, parts)
            if self._signed and (text or delta.tool_calls):
                self._end_reasoning(parts)
            scores = choice.logprobs.content if choice.logprobs else None
            if text or scores:
                parts.append(TextDelta(text or "", self._index, scores))
            if delta.refusal or delta.annotations or delta.audio or delta.images:
                self._read_extras(delta, choice.logprobs, parts)
            if delta.tool_calls:
                for position, call in enumerate(delta.tool_calls):
                    self._read_call(call, call.index if choice.delta else position, parts)
        if choice.finish_reason and self.reason in (None, "stop"):
            # OpenRouter reports a call that the limit cut off as `tool_calls`.
            native = (choice.native_finish_reason or "").lower()
            reason = _FINISH_REASONS.get(choice.finish_reason)
            self.reason = reason or _FINISH_REASONS.get(native, "stop")

    def close(self, native: Native | None, parts: list[Part]) -> None:
        if self.reason is None:
            raise ended_early()
        if self._signed:
            self._end_reasoning(parts)
        for key, arguments in self._placeholders.items():
            parts.append(self._calls.extend(key, arguments))
        parts += self._calls.finish(self.reason, native)

    def _keep_signed(self, delta: _Delta) -> None:
        for name in SIGNED_REASONING:
            if fragments := getattr(delta, name):
                self._signed.setdefault(name, []).extend(fragments)

    def _read_chunks(self, chunks: list[_Chunk], parts: list[Part]) -> str:
        """Adds their thinking to `parts`, and returns their text."""
        if thought := "".join(inner.text for chunk in chunks for inner in chunk.thinking):
            parts.append(ReasoningDelta(thought, self._index))
        return "".join(chunk.text for chunk in chunks)

    def _read_extras(self, delta: _Delta, logprobs: _Logprobs | None, parts: list[Part]) -> None:
        if delta.refusal:
            scores = logprobs.refusal if logprobs else None
            parts.append(RefusalDelta(delta.refusal, self._index, scores))
        if delta.annotations or delta.audio or delta.images:
            extras = present(annotations=delta.annotations, audio=delta.audio, images=delta.images)
            parts.append(OpaquePart(Native(MESSAGE_EXTRAS, extras), self._index))

    def _read_call(self, call: _Call, slot: int | None, parts: list[Part]) -> None:
        """Upstreams omit the index, reuse it and repeat the id: only a new id opens a call."""
        function = call.function or _Function()
        key, open_id = self._open.get(slot, (None, None))
        is_new = key is None or (call.id != open_id if call.id else slot is None)
        name = function.name if is_new else None
        if name:
            key = len(self._calls)
            self._open[slot] = self._open[None] = (key, call.id)
            # Gemini's signature is in the first on Google's compatible endpoint. litellm puts it
            # in the second, and also packs it into the id.
            extra = present(
                extra_content=call.extra_content or None,
                provider_specific_fields=call.provider_specific_fields or None,
            )
            id = call.id and call.id.partition("__thought__")[0]
            native = Native(FORMAT, extra) if extra else None
            parts.append(self._calls.start(key, id, name, native))
        elif key is None:
            raise UpstreamError("A tool call has no name.", code="upstream_bad_response")
        arguments = function.arguments
        if isinstance(arguments, dict):
            arguments = encode(arguments).decode()
        # Groq opens a call without arguments with `null`; others open any call with `{}`.
        if name and arguments in ("null", "{}"):
            self._placeholders[key] = "{}"
        elif arguments:
            self._placeholders.pop(key, None)
            parts.append(self._calls.extend(key, arguments))

    def _end_reasoning(self, parts: list[Part]) -> None:
        fields = {name: _merge(fragments) for name, fragments in self._signed.items()}
        parts.append(BlockEnd("reasoning", Native(FORMAT, fields), self._index))
        self._signed = {}


def _merge(fragments: list[Json]) -> list[Json]:
    """Each reasoning block is streamed in pieces, and is wanted back whole."""
    groups: list[list[Json]] = []
    previous = None
    for fragment in fragments:
        identity = (fragment.get("type"), fragment.get("index"))
        if identity != previous or "data" in fragment or "encrypted_content" in fragment:
            groups.append([])
        groups[-1].append(fragment)
        # A signature is the last piece of its block.
        previous = None if fragment.get("signature") and "thinking" in fragment else identity
    merged = []
    for group in groups:
        whole = {name: value for piece in group for name, value in piece.items() if value != ""}
        for name in ("text", "summary", "thinking"):
            if texts := [piece[name] for piece in group if isinstance(piece.get(name), str)]:
                whole[name] = "".join(texts)
        merged.append(whole)
    return merged


def _usage(usage: _Usage, tier: str | None) -> Usage:
    prompt, completion = usage.prompt_tokens or 0, usage.completion_tokens or 0
    inputs = _counts(usage.prompt_tokens_details) if usage.prompt_tokens_details else {}
    outputs = _counts(usage.completion_tokens_details) if usage.completion_tokens_details else {}
    reasoning = outputs.get("reasoning_tokens", 0)
    # xAI counts reasoning in the total but not in `completion_tokens`.
    if usage.total_tokens == prompt + completion + reasoning:
        completion += reasoning
    has_details = bool(inputs or outputs)
    has_cost = usage.cost is not None or usage.cost_in_usd_ticks is not None
    return Usage(
        input_tokens=prompt,
        output_tokens=completion,
        cached_tokens=inputs.get("cached_tokens") or usage.prompt_cache_hit_tokens or 0,
        cache_write_tokens=inputs.get("cache_write_tokens")
        or inputs.get("cache_creation_tokens", 0),
        reasoning_tokens=reasoning,
        cost_usd=_cost(usage) if has_cost else None,
        native=Native(FORMAT, {"input": inputs, "output": outputs}) if has_details else None,
        service_tier=tier,
        media=_media(inputs, outputs) if has_details else None,
    )


def _media(inputs: dict[str, int], outputs: dict[str, int]) -> dict[Medium, int] | None:
    heard = inputs.get("audio_tokens", 0)
    spoken, drawn = outputs.get("audio_tokens", 0), outputs.get("image_tokens", 0)
    if heard or spoken or drawn:
        return {"audio_input": heard, "audio_output": spoken, "image_output": drawn}
    return None


def _cost(usage: _Usage) -> float | None:
    if usage.cost_in_usd_ticks is not None:  # xAI's unit.
        return usage.cost_in_usd_ticks / _TICKS_PER_USD
    if type(usage.cost) not in (int, float) or not 0 <= usage.cost < 1e9:
        return None
    # With the user's own provider key, OpenRouter's `cost` is only its fee.
    details = usage.cost_details if usage.is_byok else None
    return float(usage.cost) + ((details and details.upstream_inference_cost) or 0)


def _counts(details: Json) -> dict[str, int]:
    return {name: n for name, n in details.items() if type(n) is int}
