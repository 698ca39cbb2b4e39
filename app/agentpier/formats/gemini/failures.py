"""Google's errors, whose `details` say what other providers say with a status or a header."""

import re
from contextlib import suppress

import msgspec
from msgspec import Struct

from agentpier.core.errors import CreditExhausted, UpstreamAuthError, UpstreamError
from agentpier.formats.failures import LONGEST_ERROR, upstream_error

_DURATION = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?)s")


class _Violation(Struct, rename="camel"):
    quota_id: str = ""


class _Detail(Struct, rename="camel"):
    reason: str = ""
    retry_delay: str = ""
    violations: list[_Violation] = []


class _Status(Struct):
    details: list[_Detail] = []


class _Envelope(Struct):
    error: _Status


def gemini_error(status: int | None, body: bytes) -> UpstreamError:
    error = upstream_error(status, body)
    details = _details(body)
    # Google names a delay of seconds even when the quota is the day's.
    if any("PerDay" in quota.quota_id for detail in details for quota in detail.violations):
        return CreditExhausted(error.message, status=429)
    for detail in details:
        # A key that is wrong or has expired is a 400, and a restricted one a 403.
        if detail.reason.startswith("API_KEY_"):
            return UpstreamAuthError(error.message)
        if delay := _DURATION.fullmatch(detail.retry_delay):
            if isinstance(error, CreditExhausted):  # A minute's quota is refused in those words.
                error = UpstreamError(error.message, status=429, code="rate_limit_exceeded")
            error.retry_after = float(delay[1])
    return error


def _details(body: bytes) -> list[_Detail]:
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError, IndexError):
        decoded = msgspec.json.decode(body[:LONGEST_ERROR], type=_Envelope | list[_Envelope])
        envelope: _Envelope = decoded[0] if isinstance(decoded, list) else decoded
        return envelope.error.details
    return []
