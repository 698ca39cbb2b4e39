"""Carries the id of a continuation in a call's `thoughtSignature`.

Gemini's clients may drop a call's id or make up their own. But Google refuses a call that has
lost its signature, so they all send that back.
"""

from base64 import b64encode, urlsafe_b64decode
from contextlib import suppress

from agentpier.core.call_ids import continuation_id_of

_MARK = b"agentpier"
"""Nine bytes, so that every signature of ours begins with the same twelve characters."""
_OPENING = b64encode(_MARK).decode()


def signature_for(call_id: str) -> str | None:
    return b64encode(_MARK + call_id.encode()).decode() if continuation_id_of(call_id) else None


def call_id_in(signature: object) -> str | None:
    """The SDKs read a signature as bytes, and write it back in either alphabet."""
    if type(signature) is str and signature.startswith(_OPENING):
        with suppress(ValueError):
            return urlsafe_b64decode(signature + "==")[len(_MARK) :].decode()
    return None
