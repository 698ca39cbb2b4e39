"""Reasoning whose signature holds only for the prompt that it was made after."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from agentpier.core.messages import Message
from agentpier.core.request import Tool

_CLAUDE = re.compile(r"claude-[a-z]+-(\d+)(?:[-.](\d)\b)?", re.IGNORECASE)


def binds_reasoning(model: str) -> bool:
    """From Claude 5.1, a signature covers the tools, the system prompt and all earlier turns.

    Other models' signatures outlast a change to the prompt, and some must come back.
    """
    version = _CLAUDE.search(model)
    return version is not None and (int(version[1]), int(version[2] or 0)) >= (5, 1)


def unsign_before_last_tool(messages: list[Message], tools: Sequence[Tool]) -> None:
    """Leave out the reasoning from before the list of tools last grew, and keep all since."""
    call_id = next(tool.found_by for tool in reversed(tools) if tool.found_by)
    is_earlier = False
    for index, message in reversed(list(enumerate(messages))):
        is_earlier = is_earlier or any(call.id == call_id for call in message.calls)
        if is_earlier and message.role == "assistant":
            messages[index] = replace(message, origin="")  # No provider gets such reasoning.
