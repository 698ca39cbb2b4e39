"""Reads Gemini's answer, streamed or whole. Both are made of the same objects."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from agentpier.core.errors import UpstreamError
from agentpier.core.messages import Json, Native
from agentpier.core.parts import (
    BlockEnd,
    FinishReason,
    Medium,
    OpaquePart,
    Part,
    ReasoningDelta,
    TextDelta,
    Usage,
)
from agentpier.formats.chat.quirks import MESSAGE_EXTRAS
from agentpier.formats.codec import encode, present, read_upstream, set_fields
from agentpier.formats.decoder import CallNumbering, Decoder, ended_early, too_many_choices
from agentpier.formats.gemini import FORMAT
from agentpier.formats.gemini.failures import gemini_error
from agentpier.formats.limits import MAX_CHOICES
from agentpier.formats.media import data_url

_FILTERED = (
    "SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "IMAGE_SAFETY",
    "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION", "ESCALATION", "MODEL_ARMOR",
)  # fmt: skip
_FAILED = (
    "OTHER", "IMAGE_OTHER", "NO_IMAGE", "MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE",
    "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS", "MISSING_THOUGHT_SIGNATURE",
)  # fmt: skip
"""After these there is no answer to trust. A reason that we do not know is an ordinary stop."""
_FINISH_REASONS: dict[str, FinishReason] = {
    "MAX_TOKENS": "length",
    "CONTINUATION": "length",
}
_FINISH_REASONS |= dict.fromkeys(_FILTERED, "content_filter")


class _Object(Struct, rename="camel", omit_defaults=True, gc=False):
    pass


class _Call(_Object):
    name: str
    args: Json | None = None
    id: str | None = None


class _Blob(_Object):
    mime_type: str
    data: str


class _Part(_Object):
    text: str | None = None
    thought: bool = False
    thought_signature: str | None = None
    function_call: _Call | None = None
    inline_data: _Blob | None = None
    file_data: Json | None = None
    # The work of Google's own tools, which a profile can switch on. It is only handed back.
    executable_code: Json | None = None
    code_execution_result: Json | None = None
    tool_call: Json | None = None
    tool_response: Json | None = None


class _Content(_Object):
    parts: list[_Part] = []


class _Token(_Object):
    token: str = ""
    log_probability: float = 0.0


class _Alternatives(_Object):
    candidates: list[_Token] = []


class _Logprobs(_Object):
    chosen_candidates: list[_Token] = []
    top_candidates: list[_Alternatives] = []


class _Candidate(_Object):
    index: int = 0
    content: _Content | None = None
    logprobs_result: _Logprobs | None = None
    finish_reason: str | None = None
    finish_message: str = ""
    # Only a Gemini client reads these.
    grounding_metadata: Json | None = None
    citation_metadata: Json | None = None
    url_context_metadata: Json | None = None
    safety_ratings: list[Json] | None = None
    avg_logprobs: Any = None
    continuation_token: str | None = None
    prompt_feedback: Json | None = None
    """Google puts it beside the candidates, and it stands for them when the prompt is blocked."""


_FIELDS_WE_READ = 5
_FOR_CLIENTS = _Candidate.__struct_encode_fields__[_FIELDS_WE_READ:]
_NOTHING = (None,) * len(_FOR_CLIENTS)


class _ModalityCount(_Object):
    modality: str = ""
    token_count: int = 0


class _Usage(_Object):
    prompt_token_count: int = 0
    tool_use_prompt_token_count: int = 0
    cached_content_token_count: int = 0
    candidates_token_count: int = 0
    thoughts_token_count: int = 0
    prompt_tokens_details: tuple[_ModalityCount, ...] = ()
    cache_tokens_details: tuple[_ModalityCount, ...] = ()
    candidates_tokens_details: tuple[_ModalityCount, ...] = ()
    service_tier: str = ""


class _Response(_Object):
    candidates: list[_Candidate] = []
    usage_metadata: _Usage | None = None
    prompt_feedback: Json | None = None
    error: Any = None


# A proxy that loses `alt=sse` delivers the stream as one array.
_RESPONSE: msgspec.json.Decoder[_Response | list[_Response]] = msgspec.json.Decoder(
    _Response | list[_Response]
)
_ANYTHING: msgspec.json.Decoder[Any] = msgspec.json.Decoder()
_MARKS = frozenset({"thought", "thoughtSignature"})
_KINDS = frozenset(_Part.__struct_encode_fields__) - _MARKS


class _UnknownParts(Struct):
    """Reads a frame a second time, and only if it has a part of no kind that we know."""

    frame: bytes = b""
    _read: bytes | None = None
    _left: Iterator[Json] = iter(())

    def take(self) -> Json:
        """The frame's next such part, with all of its fields."""
        if self._read is not self.frame:
            self._read, decoded = self.frame, read_upstream(self.frame, _ANYTHING)
            self._left = (
                fields
                for response in (decoded if isinstance(decoded, list) else (decoded,))
                for candidate in response.get("candidates", ())
                for part in (candidate.get("content") or {}).get("parts", ())
                if _KINDS.isdisjoint(fields := set_fields(part))
            )
        return next(self._left)


class GeminiDecoder(Decoder, Struct):
    done: bool = False
    _unknown: _UnknownParts = msgspec.field(default_factory=_UnknownParts)
    _candidates: dict[int, "_CandidateDecoder"] = {}
    _usage: _Usage | None = None
    """Every frame repeats it, and only the latest counts."""

    def frame(self, data: bytes, parts: list[Part]) -> None:
        if not data:
            return
        decoded, self._unknown.frame = read_upstream(data, _RESPONSE), data
        for response in decoded if isinstance(decoded, list) else (decoded,):
            if (usage := response.usage_metadata) and (
                usage.prompt_token_count + usage.tool_use_prompt_token_count > 0
                or usage.candidates_token_count + usage.thoughts_token_count > 0
            ):
                self._usage = usage
            if response.error:
                raise gemini_error(None, encode({"error": response.error}))
            if (feedback := response.prompt_feedback) and feedback.get("blockReason"):
                response.candidates = [_Candidate(finish_reason="SAFETY", prompt_feedback=feedback)]
            for candidate in response.candidates:
                if (index := candidate.index) not in self._candidates:
                    if len(self._candidates) == MAX_CHOICES:
                        raise too_many_choices()
                    calls = CallNumbering(index)
                    self._candidates[index] = _CandidateDecoder(index, calls, self._unknown)
                self._candidates[index].read(candidate, parts)

    whole = frame

    def close(self, parts: list[Part]) -> None:
        if 0 not in self._candidates:
            raise ended_early()
        searches = 0
        for candidate in self._candidates.values():
            searches += candidate.close(parts)
        if self._usage:
            parts.append(_usage(self._usage, searches))

    def held_usage(self) -> Usage | None:
        return _usage(self._usage) if self._usage else None

    def failure(self, status: int, body: bytes) -> UpstreamError:
        return gemini_error(status, body)


class _CandidateDecoder(Struct):
    _index: int
    _calls: CallNumbering
    _unknown: _UnknownParts
    _reason: FinishReason | None = None
    _is_thought: bool = False
    _signature: str | None = None
    """Held until its block ends: a stream may sign the first piece of a text or the last."""
    _own: Json = {}

    def read(self, candidate: _Candidate, parts: list[Part]) -> None:
        for part in candidate.content.parts if candidate.content else ():
            if part.text is None and self._read_other(part, parts):
                continue
            if part.thought_signature or (part.thought != self._is_thought and part.text):
                self._end_block(parts)
                self._is_thought, self._signature = part.thought, part.thought_signature
            if part.text:
                kind = ReasoningDelta if part.thought else TextDelta
                parts.append(kind(part.text, self._index))
        if candidate.logprobs_result:
            parts.append(TextDelta("", self._index, _logprobs(candidate.logprobs_result)))
        if (values := astuple(candidate)[_FIELDS_WE_READ:]) != _NOTHING:
            self._own |= set_fields(dict(zip(_FOR_CLIENTS, values, strict=True)))
        if (reason := candidate.finish_reason) and reason != "FINISH_REASON_UNSPECIFIED":
            if reason in _FAILED:
                message = f"Generation stopped with `{reason}`. {candidate.finish_message}"
                raise UpstreamError(message.strip(), code="upstream_bad_response")
            self._reason = _FINISH_REASONS.get(reason, "stop")
            if reason not in ("STOP", "MAX_TOKENS", "SAFETY"):
                self._own["finishReason"] = reason

    def close(self, parts: list[Part]) -> int:
        """Returns how many searches Google ran for this candidate."""
        if self._reason is None:
            raise ended_early()
        if self._signature:
            self._end_block(parts)
        parts += self._calls.finish(self._reason, Native(FORMAT, self._own) if self._own else None)
        grounding = self._own.get("groundingMetadata")
        queries = grounding and grounding.get("webSearchQueries")
        return len(queries) if type(queries) is list else 0

    def _read_other(self, part: _Part, parts: list[Part]) -> bool:
        """Read a part without text. False if it holds only the marks of prose."""
        if call := part.function_call:
            self._end_block(parts)
            own = present(id=call.id, thoughtSignature=part.thought_signature)
            key = len(self._calls)
            parts.append(
                self._calls.start(key, None, call.name, Native(FORMAT, own) if own else None)
            )
            parts.append(self._calls.extend(key, encode(call.args or {}).decode()))
            return True
        if (fields := msgspec.to_builtins(part)).keys() <= _MARKS:
            fields = self._unknown.take()
        if fields.keys() <= _MARKS:
            return False
        self._end_block(parts)
        parts.append(OpaquePart(Native(FORMAT, fields), self._index))
        if (blob := part.inline_data) and blob.mime_type.startswith("image/"):
            url = {"url": data_url(blob.mime_type, blob.data)}
            extras = {"images": [{"type": "image_url", "image_url": url}]}
            parts.append(OpaquePart(Native(MESSAGE_EXTRAS, extras), self._index))
        return True

    def _end_block(self, parts: list[Part]) -> None:
        if self._signature:
            native = Native(FORMAT, {"thoughtSignature": self._signature})
            parts.append(BlockEnd("reasoning" if self._is_thought else "text", native, self._index))
            self._signature = None


def _usage(usage: _Usage, searches: int = 0) -> Usage:
    has_shares = (
        usage.prompt_tokens_details or usage.cache_tokens_details or usage.candidates_tokens_details
    )
    media = _media(usage) if has_shares else None
    return Usage(
        input_tokens=usage.prompt_token_count + usage.tool_use_prompt_token_count,
        output_tokens=usage.candidates_token_count + usage.thoughts_token_count,
        cached_tokens=usage.cached_content_token_count,
        reasoning_tokens=usage.thoughts_token_count,
        service_tier=usage.service_tier.lower() or None,
        media=media if media and any(media.values()) else None,
        searches=searches,
    )


def _media(usage: _Usage) -> dict[Medium, int]:
    def count(modality: str, shares: tuple[_ModalityCount, ...]) -> int:
        return sum(share.token_count for share in shares if share.modality == modality)

    cached_audio = count("AUDIO", usage.cache_tokens_details)
    return {
        "audio_input": max(count("AUDIO", usage.prompt_tokens_details) - cached_audio, 0),
        "audio_cached": cached_audio,
        "audio_output": count("AUDIO", usage.candidates_tokens_details),
        "image_output": count("IMAGE", usage.candidates_tokens_details),
    }


def _logprobs(result: _Logprobs) -> list[Json]:
    def score(token: _Token) -> Json:
        spelled = list(token.token.encode())
        return {"token": token.token, "logprob": token.log_probability, "bytes": spelled}

    alternatives = (list(map(score, step.candidates)) for step in result.top_candidates)
    return [score(t) | {"top_logprobs": next(alternatives, [])} for t in result.chosen_candidates]
