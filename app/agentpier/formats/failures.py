"""Reads a provider's error, whichever of the usual envelopes it comes in."""

import re
from contextlib import suppress
from typing import Any

import msgspec

from agentpier.core.errors import UpstreamAuthError, UpstreamError

LONGEST_ERROR = 1024 * 1024
_CODE = re.compile(r"[a-z][a-z_]{2,63}")
# What web frameworks say of a path that they lack, as opposed to a model.
_NO_ROUTE = re.compile(
    r"(404:? )?(page |file )?not found\.?$|HTTP 404\.$|Cannot POST|(Invalid|Unknown request) URL",
    re.IGNORECASE,
)
_CODES = {
    400: "invalid_request",
    402: "insufficient_quota",
    403: "upstream_forbidden",
    404: "model_not_found",
    413: "request_too_large",
    422: "invalid_request",
    429: "rate_limit_exceeded",
}


def upstream_error(status: int | None, payload: Any) -> UpstreamError:
    """`payload` is the body or its decoded JSON; `status` is None for an error inside a 200."""
    if isinstance(payload, bytes):
        payload = _decode(payload)
    if isinstance(payload, list) and payload:
        payload = payload[0]
    if isinstance(payload, dict) and payload.get("error"):
        payload = payload["error"]
    error = payload if isinstance(payload, dict) else {"message": payload}

    stated = (status, error.get("status_code"), error.get("code"))
    final = next((value for value in stated if type(value) is int and 400 <= value < 600), 502)
    message = str(error.get("message") or error.get("detail") or f"HTTP {status or final}.")
    # OpenRouter keeps the reason of the provider behind it apart.
    if isinstance(error.get("metadata"), dict) and (raw := error["metadata"].get("raw")):
        message = f"{message}: {raw}"
    if final == 401:
        return UpstreamAuthError(message)
    if status == 404 and _NO_ROUTE.match(message):
        advice = "Check the base URL: it ends in `/v1` on OpenAI's wires, and not on the others."
        message = f"Its API is not at this address ({message.rstrip('.')}). {advice}"
        return UpstreamError(message, status=404, code="upstream_bad_response")
    code, param = error.get("code"), error.get("param")
    return UpstreamError(
        message,
        status=final,
        code=code if isinstance(code, str) and _CODE.fullmatch(code) else _CODES.get(final),
        param=param if isinstance(param, str) else None,
    )


def _decode(body: bytes) -> Any:
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        if len(body) <= LONGEST_ERROR:
            return msgspec.json.decode(body)
    if body.lstrip().startswith(b"<"):
        return "It answered with an HTML page. If that persists, check the base URL."
    return body[:LONGEST_ERROR].decode(errors="replace").strip()
