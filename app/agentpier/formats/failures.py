"""Reads a provider's error, whichever of the usual envelopes it comes in."""

import re
from contextlib import suppress
from typing import Any

import msgspec

from agentpier.core.errors import ContextOverflow, UpstreamError
from agentpier.core.messages import Json
from agentpier.formats.broken_text import mend
from agentpier.formats.causes import known_cause

LONGEST_ERROR = 1024 * 1024
_CODE = re.compile(r"[a-z][a-z_]{2,63}")
_MOST_LAYERS = 3
_WRAPPED = re.compile(r"""[^{"'`]{0,200}(\{.*\})""", re.DOTALL)
# What web frameworks say of a path that they lack, as opposed to a model.
_NO_ROUTE = re.compile(
    r"(404:? )?(page |file )?not found\.?$|HTTP 404\.$|Cannot POST|(Invalid|Unknown request) URL",
    re.IGNORECASE,
)
_CODES = {
    400: "invalid_request",
    403: "upstream_forbidden",
    404: "model_not_found",
    413: "request_too_large",
    422: "invalid_request",
    429: "rate_limit_exceeded",
}


def upstream_error(status: int | None, payload: Any) -> UpstreamError:
    """`payload` is the body or its decoded JSON; `status` is None for an error inside a 200."""
    error = _opened(_decode(payload) if isinstance(payload, bytes) else payload)
    stated = (status, error.get("status_code"), error.get("code"))
    final = next((value for value in stated if type(value) is int and 400 <= value < 600), 502)
    message = said = _message(error) or f"HTTP {status or final}."
    # OpenRouter keeps the reason of the provider behind it apart.
    if isinstance(error.get("metadata"), dict) and (raw := error["metadata"].get("raw")):
        message, said = f"{message}: {raw}", str(raw)
    code, param = error.get("code"), error.get("param")
    param = param if isinstance(param, str) else None
    if known := _known(final, error, said):
        known.message, known.param = message, param
        return known
    if status == 404 and _NO_ROUTE.match(message):
        advice = "Check the base URL: it ends in `/v1` on OpenAI's wires, and not on the others."
        message = f"Its API is not at this address ({message.rstrip('.')}). {advice}"
        return UpstreamError(message, status=404, code="upstream_bad_response")
    return UpstreamError(
        message,
        status=final,
        code=code if isinstance(code, str) and _CODE.fullmatch(code) else _CODES.get(final),
        param=param,
    )


def _opened(payload: Any) -> Json:
    if isinstance(payload, list) and payload:
        payload = payload[0]
    if isinstance(payload, dict) and payload.get("error"):
        payload = payload["error"]
    return payload if isinstance(payload, dict) else {"message": payload}


def _message(error: Json) -> str:
    return str(error.get("message") or error.get("Message") or error.get("detail") or "")


def _known(status: int, error: Json, said: str) -> UpstreamError | None:
    """A proxy passes on the error behind it as text, and that is the one to judge."""
    layers = [error]
    while len(layers) < _MOST_LAYERS and (wrapped := _WRAPPED.match(said)):
        inner = _decode(wrapped[1].encode(errors="replace"))
        if not (isinstance(inner, dict) and (inner.get("error") or inner.get("message"))):
            break
        layers.append(_opened(inner))
        said = _message(layers[-1])
    codes = {str(layer.get(name)).lower() for layer in layers for name in ("code", "type")}
    known = known_cause(status, codes, said)
    tokens, limit = layers[-1].get("n_prompt_tokens"), layers[-1].get("n_ctx")
    if isinstance(known, ContextOverflow) and type(tokens) is int and type(limit) is int:
        known.tokens, known.limit = tokens, limit  # llama.cpp gives them as fields.
    return known


def _decode(body: bytes) -> Any:
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        if len(body) <= LONGEST_ERROR:
            return msgspec.json.decode(mend(body))
    if body.lstrip().startswith(b"<"):
        return "It answered with an HTML page. If that persists, check the base URL."
    return body[:LONGEST_ERROR].decode(errors="replace").strip()
