"""Compaction on any model: it writes a summary, which the client holds as an opaque item.

The item is all there is, so every replica can read it, for every model and at any later time.
"""

import base64
from collections.abc import Sequence

from msgspec.structs import replace

from agentpier.core.errors import InvalidRequest, UpstreamError
from agentpier.core.messages import INSTRUCTION_ROLES, Json, Message, Text
from agentpier.core.request import Request
from agentpier.formats.codec import encode

TRIGGER = "compaction_trigger"
"""As the last item of an input, this asks for a summary in place of an answer."""

WHOLE_LABEL = "agentpier-whole-summary:"
"""This marks an item that came in an answer, and replaces all that stands before it."""
OPENING = "The earlier part of this conversation was replaced by this summary:\n\n"

_LABEL = "agentpier-summary:"
_KEPT_BYTES = 16_000
_PROMPT = (
    "The conversation so far is about to be replaced by your summary of it. Write that summary "
    "for a model that will carry on with nothing else: what the user wants and has ruled out, "
    "what has been done, decided and learned, the exact names, paths, figures and errors that "
    "still matter, and what is to be done next. Call no tool, and write only the summary."
)


def with_trigger(body: Json) -> Json:
    """A request to `/compact`, as the request for a response that amounts to it."""
    given = body.get("input")
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given or []
    if isinstance(items, list) and (items or body.get("previous_response_id")):
        return body | {"input": [*items, {"type": TRIGGER}], "stream": False}
    raise InvalidRequest("`input` must be a text or a list of items.", param="input")


def asking_for_summary(request: Request) -> Request:
    """The tools stay, so that the provider's cache of the prompt still applies."""
    messages = [*request.messages, Message("user", [Text(_PROMPT)])]
    return replace(request, messages=messages, tool_choice="none", response_format=None)


def item_of(summary: str, id: str) -> Json:
    if not summary.strip():
        raise UpstreamError("The model wrote no summary.", code="upstream_bad_response")
    content = _LABEL + base64.b64encode(summary.encode()).decode()
    return {"type": "compaction", "id": id, "encrypted_content": content}


def summary_in(item: Json, at: str) -> str | None:
    """What the model is told for an item of ours. A provider's own gives None."""
    content = item.get("encrypted_content")
    if not isinstance(content, str) or not content.startswith((_LABEL, WHOLE_LABEL)):
        return None
    try:
        return OPENING + base64.b64decode(content.partition(":")[2], validate=True).decode()
    except ValueError:
        param = f"{at}.encrypted_content"
        raise InvalidRequest(f"`{param}` has been altered.", param=param) from None


def kept_beside_summary(items: Sequence[Json]) -> list[Json]:
    """The instructions and tools among `items`, and the user's latest words while they are few."""
    kept, room = [], _KEPT_BYTES
    for item in reversed(items):
        role = item.get("role")
        if role == "user" and room > 0:
            room -= len(encode(item))
        if role in INSTRUCTION_ROLES or (role == "user" and room > 0):
            kept.append(item)
    return kept[::-1]
