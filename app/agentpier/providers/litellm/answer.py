"""Reads litellm's answers and errors, undoing what it makes up."""

import json
import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import Any

import httpx

from agentpier.core.errors import AgentpierError, ConfigError, UpstreamError
from agentpier.core.parts import Part
from agentpier.formats.broken_text import mend
from agentpier.formats.chat.provider_answer import ChatDecoder
from agentpier.formats.codec import encode
from agentpier.formats.decoder import ended_early
from agentpier.formats.failures import upstream_error
from agentpier.providers.litellm.bridge import BridgedCall
from agentpier.providers.litellm.library import litellm
from agentpier.providers.litellm.mending import FAILED_REASONS

_CLASS_NAME = re.compile(r"^(litellm\.\w+: )+")
_END_CHUNKS = 100


async def batches(
    answer: Any, bridged: BridgedCall, *, stream: bool
) -> AsyncGenerator[list[Part], None]:
    decoder = ChatDecoder()
    parts: list[Part] = []
    if stream:
        async with aclosing(answer):
            async for chunk in answer:
                if batch := _read(chunk, decoder, bridged):
                    yield batch
                # litellm keeps every chunk, at 3 KB each, but the usage is at one of the ends.
                if len(answer.chunks) > 3 * _END_CHUNKS:
                    del answer.chunks[_END_CHUNKS:-_END_CHUNKS]
        # Where the provider gave no reason, litellm may have supplied a `stop`.
        reason = answer.received_finish_reason or answer.intermittent_finish_reason
        if not (reason or answer.received_any_finish_reason):
            raise ended_early()
        # It passes on the finish of one choice only.
        for index, reason in answer.received_finish_reasons.items():
            decoder.frame(encode({"choices": [{"index": index, "finish_reason": reason}]}), parts)
    else:
        parts = _read(answer, decoder, bridged)
    decoder.close(parts)
    yield parts


def translate(error: Exception, bridged: BridgedCall, *, stream: bool) -> AgentpierError:
    if bridged.failure:
        return bridged.failure
    if stream and bridged.is_drained:
        return ended_early()
    # What is left, litellm itself refused or could not read, or it came inside a stream.
    shown = getattr(error, "original_exception", None) or error
    status = getattr(shown, "status_code", None)
    message = str(getattr(shown, "message", shown)).partition("Traceback (most recent")[0]
    message = _CLASS_NAME.sub("", message).strip() or type(shown).__name__
    is_local = not bridged.has_sent and not any(
        isinstance(cause, (OSError, httpx.TransportError)) for cause in _causes(error)
    )
    # Whatever litellm did not expect, such as an image that it cannot read, it calls this.
    if status is None or isinstance(shown, litellm.APIConnectionError):
        status = 400 if is_local else 502
    elif status == 500 and is_local:
        return ConfigError(f"litellm cannot call this provider as it is configured. {message}")
    return upstream_error(status, message)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _read(answer: Any, decoder: ChatDecoder, bridged: BridgedCall) -> list[Part]:
    fields = answer.model_dump(exclude_none=True, warnings=False)
    for choice in fields.get("choices", ()):
        native = choice.get("provider_specific_fields", {}).get("native_finish_reason")
        if choice.get("finish_reason") and (bridged.reasons.has_failed or native in FAILED_REASONS):
            raise UpstreamError("Generation stopped with an error.", code="upstream_bad_response")
    usage = fields.pop("usage", {})
    usage.pop("cost", None)  # It may be litellm's estimate, which knows nothing of `prices:`.
    if usage.get("prompt_tokens") or usage.get("completion_tokens"):  # Zeros mean unknown.
        fields["usage"] = usage
    parts: list[Part] = []
    try:
        frame = encode(fields)
    except UnicodeEncodeError:  # Python's own parser lets half a character through.
        frame = mend(json.dumps(fields).encode())
    decoder.frame(frame, parts)
    return parts
