"""Takes out of a request what an upstream has refused, where the answer can do without it."""

import re

from agentpier.core.errors import UpstreamError
from agentpier.core.messages import Json
from agentpier.formats.responses import ENCRYPTED_REASONING
from agentpier.formats.responses.provider_request import without_ids

_PLACE = re.compile(r"(input|tools)\[(\d{1,9})\](?:\.(\w+)$)?")
_ESSENTIAL_TYPES = frozenset({
    "message", "reasoning", "function", "function_call", "function_call_output", "namespace",
    "custom", "custom_tool_call", "custom_tool_call_output", "additional_tools",
})  # fmt: skip
_ESSENTIAL_FIELDS = frozenset({
    "model", "input", "tools", "tool_choice", "text", "stream", "max_output_tokens", "store",
})  # fmt: skip


def withdraw(body: Json, refusal: UpstreamError) -> str | None:
    """Change `body`, and return the name of what it has lost.

    Its `input` and `tools` are shared with later turns, so they are copied before they are changed.
    """
    # OpenAI gives summaries to verified organisations only.
    if refusal.param == "reasoning.summary" and body.get("reasoning", {}).pop("summary", None):
        return "reasoning.summary"
    # The catalogue may not know that a model, such as an Azure deployment, cannot reason.
    if refusal.param == "include" and ENCRYPTED_REASONING in body.get("include", ()):
        body["include"].remove(ENCRYPTED_REASONING)
        return ENCRYPTED_REASONING
    # Only the organisation that encrypted it can read it, and a provider may have several keys.
    if refusal.code == "invalid_encrypted_content":
        items = [item for item in body["input"] if item.get("type") != "reasoning"]
        if len(items) < len(body["input"]):
            body["input"] = list(without_ids(items))
            return "reasoning_history"
        return _leave_out(body, "input", "compaction")
    if refusal.status not in (400, 422) or refusal.code == "context_length_exceeded":
        return None
    return _unknown_field(body, refusal) or _unknown_type(body, refusal)


def _unknown_field(body: Json, refusal: UpstreamError) -> str | None:
    param = refusal.param or ""
    if "unknown_parameter" not in refusal.code and "Unknown parameter" not in refusal.message:
        return None
    if param in body and param not in _ESSENTIAL_FIELDS:
        del body[param]
        return param
    place = _PLACE.match(param)
    if not place or not any(place[3] in entry for entry in body.get(place[1], ())):
        return None
    entries, name = body[place[1]], place[3]
    kind = entries[min(int(place[2]), len(entries) - 1)].get("type")
    body[place[1]] = [
        {key: value for key, value in entry.items() if key != name or entry["type"] != kind}
        for entry in entries
    ]
    return f"{place[1]}.{name}"


def _unknown_type(body: Json, refusal: UpstreamError) -> str | None:
    """The refusal points at a tool or an item, or names its type before any other."""
    if place := _PLACE.match(refusal.param or "") or _PLACE.search(refusal.message):
        entries = body.get(place[1], [])[int(place[2]) :]
        return _leave_out(body, place[1], entries[0]["type"]) if entries else None
    homes = {entry["type"]: field for field in ("input", "tools") for entry in body.get(field, ())}
    for word in re.findall(r"\w+", refusal.message):
        kind = word if word in homes else word.removesuffix("_preview")
        if kind in homes and kind not in _ESSENTIAL_TYPES:
            return _leave_out(body, homes[kind], kind)
    return None


def _leave_out(body: Json, field: str, kind: str) -> str | None:
    """A call and its output go together."""
    stem = kind.removesuffix("_output")
    kept = [entry for entry in body[field] if entry["type"] not in (stem, f"{stem}_output")]
    if kind in _ESSENTIAL_TYPES or len(kept) == len(body[field]):
        return None
    body[field] = kept
    choice = body.get("tool_choice")
    if field == "tools" and (not kept or (isinstance(choice, dict) and choice["type"] == kind)):
        body.pop("tool_choice", None)
    return f"{field}.{kind[:64]}"
