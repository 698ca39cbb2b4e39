"""Prompt caching: Anthropic caches only up to the markers in a request, and allows four."""

from itertools import islice

from agentpier.core.messages import Json
from agentpier.formats.anthropic.turns import with_last_block

_MAX_MARKERS = 4
_MARKER = {"type": "ephemeral"}


def place_markers(body: Json, marked: list[Json], dropped: set[str], *, is_automatic: bool) -> None:
    """Keep the client's markers. With tools and none, mark what the next turn will send again.

    `marked` are the blocks that came with one. Automatic caching, which a top-level
    `cache_control` turns on, counts as one marker.
    """
    marked = [tool for tool in body.get("tools", ()) if "cache_control" in tool] + marked
    room = _MAX_MARKERS - is_automatic
    if len(marked) > room:
        # A profile's markers can add to a client's. Later ones cover the most, so one that has
        # lost its place will not get it back in a later turn.
        dropped.add("cache_control")
        for block in marked[:-room]:
            block.pop("cache_control", None)
    elif "tools" in body and not marked and not is_automatic:
        _mark_fixed_part(body)
        _mark_last_requests(body["messages"])


def _mark_fixed_part(body: Json) -> None:
    if system := body.get("system"):
        system[-1] = system[-1] | {"cache_control": _MARKER}
    elif loaded := [tool for tool in body["tools"] if not tool.get("defer_loading")]:
        loaded[-1]["cache_control"] = _MARKER


def _mark_last_requests(turns: list[Json]) -> None:
    """A lookup reaches back only 20 blocks, so the end of the request before is marked again."""
    asked = (index for index in reversed(range(len(turns))) if turns[index]["role"] == "user")
    for index in islice(asked, 2):
        turns[index] = with_last_block(turns[index], cache_control=_MARKER)
