"""Prompt caching: Anthropic caches only up to the markers in a request, and allows four."""

from agentpier.core.messages import Json

_MAX_MARKERS = 4
_MARKER = {"type": "ephemeral"}


def place_markers(body: Json, dropped: set[str], *, is_automatic: bool) -> None:
    """Keep the client's markers. With tools and none, mark what the next turn will send again.

    Automatic caching, which a top-level `cache_control` turns on, counts as one marker.
    """
    marked = [block for block in _prompt(body) if "cache_control" in block]
    room = _MAX_MARKERS - is_automatic
    if len(marked) > room:
        # A profile's markers can add to a client's. Later ones cover the most.
        dropped.add("cache_control")
        for block in marked[:-room]:
            del block["cache_control"]
    elif "tools" in body and not marked and not is_automatic:
        fixed = body.get("system") or [t for t in body["tools"] if not t.get("defer_loading")]
        # A lookup reaches back only 20 blocks, so the end of the last request is marked again.
        asked = [turn["content"][-1] for turn in body["messages"] if turn["role"] == "user"]
        for block in (*fixed[-1:], *asked[-2:]):
            block["cache_control"] = _MARKER


def _prompt(body: Json) -> list[Json]:
    blocks = [*body.get("tools", ()), *body.get("system", ())]
    for turn in body["messages"]:
        for block in turn["content"]:
            if block["type"] == "tool_result":
                blocks += block.get("content", ())
            blocks.append(block)
    return blocks
