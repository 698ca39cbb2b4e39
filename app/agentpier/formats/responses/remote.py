"""A request cannot make a provider call an address of its choice, or send a credential there."""

from typing import Any

from agentpier.core.messages import Json
from agentpier.formats.options import TOOL_DATA, names_remote

_REMOTE_TYPES = ("mcp", "mcp_approval_request", "mcp_approval_response")
_CLEANED = ("tools", "network_policy")
"""What is remote in these is taken out, and the tool around them stays."""


def is_remote(tool: Json) -> bool:
    kind = tool.get("type")
    return kind in _REMOTE_TYPES or (kind != "function" and names_remote(tool, _CLEANED))


def without_remote(entries: list[Any], dropped: set[str], *, are_tools: bool = False) -> list[Any]:
    """Items or tools, less the remote tools in them and any container's access to the network."""
    kept = []
    for entry in entries:
        if not isinstance(entry, dict):
            kept.append(entry)
            continue
        tool = entry["definition"] if isinstance(entry.get("definition"), dict) else entry
        if is_remote(tool) if are_tools else tool.get("type") in _REMOTE_TYPES:
            dropped.add(f"{'tools' if are_tools else 'input'}.{str(tool.get('type'))[:64]}")
        else:
            kept.append(_cleaned(entry, dropped, are_tools))
    return kept


def _cleaned(entry: Json, dropped: set[str], is_tool: bool) -> Json:
    kept: Json = {}
    for name, value in entry.items():
        holds_tools = (is_tool or name == "tools") and name not in TOOL_DATA
        if name == "network_policy" and value not in (None, {"type": "disabled"}):
            dropped.add("tools.network_policy")
        elif holds_tools and isinstance(value, dict):
            kept[name] = _cleaned(value, dropped, True)
        elif holds_tools and isinstance(value, list):
            kept[name] = without_remote(value, dropped, are_tools=True)
        else:
            kept[name] = value
    return kept
