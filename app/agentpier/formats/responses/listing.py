"""Input items as the API gives them back: each with a type, an id and a status."""

from collections.abc import Sequence

import msgspec

from agentpier.core.errors import NotFound
from agentpier.core.messages import Json
from agentpier.formats.codec import encode
from agentpier.formats.responses.compaction import kept_beside_summary

_WITH_STATUS = ("message", "function_call", "function_call_output", "custom_tool_call_output")
_PART_DEFAULTS: dict[str, Json] = {
    "output_text": {"annotations": [], "logprobs": []},
    "input_image": {"detail": "auto", "image_url": None},
}


def compacted(items: Sequence[Json], response: bytes) -> bytes:
    """The answer of `/compact`, from its input and the response that holds its summary."""
    made = msgspec.json.decode(response)
    kept = _with_ids(kept_beside_summary(items), made["id"])
    output = [_in_full(item, id) for id, item in kept.items()] + made["output"]
    same = {name: made[name] for name in ("id", "created_at", "usage")}
    return encode(same | {"object": "response.compaction", "output": output})


def page(
    items: Sequence[Json], response_id: str, after: str | None, limit: int, order: str
) -> bytes:
    by_id = _with_ids(items, response_id)
    ids = list(by_id if order == "asc" else reversed(by_id))
    if after and after not in by_id:
        message = f"The item `{after[:100]}` is not among this response's input."
        raise NotFound(message, param="after", code="item_not_found")
    start = ids.index(after) + 1 if after else 0
    shown = ids[start : start + limit]
    listed = {
        "object": "list",
        "data": [_in_full(by_id[id], id) for id in shown],
        "first_id": shown[0] if shown else None,
        "last_id": shown[-1] if shown else None,
        "has_more": start + limit < len(ids),
    }
    return encode(listed)


def _in_full(item: Json, id: str) -> Json:
    kind = item.get("type") or "message"
    full = item | {"type": kind, "id": id}
    if kind in _WITH_STATUS:
        full["status"] = item.get("status") or "completed"
    if kind == "message":
        content, is_answer = item["content"], item["role"] == "assistant"
        if isinstance(content, str):
            content = [{"type": "output_text" if is_answer else "input_text", "text": content}]
        full["content"] = [_PART_DEFAULTS.get(part["type"], {}) | part for part in content]
    return full


def _with_ids(items: Sequence[Json], response_id: str) -> dict[str, Json]:
    """An item keeps its own id, unless it has none or an earlier item has the same."""
    by_id: dict[str, Json] = {}
    for index, item in enumerate(items):
        id = item.get("id")
        if not id or not isinstance(id, str) or id in by_id:
            id = f"item_{response_id.removeprefix('resp_')}_{index}"
        by_id[id] = item
    return by_id
