"""The item in an answer by which a client holds a summary that replaces all that came before it."""

import base64

from agentpier.core.messages import Json, Message, Opaque, Text, fields_of
from agentpier.formats.anthropic.names import FORMAT as ANTHROPIC
from agentpier.formats.responses import FORMAT as RESPONSES
from agentpier.formats.responses.compaction import OPENING, WHOLE_LABEL

FORMATS = (ANTHROPIC, RESPONSES)
"""The dialects that have such an item."""


def item_of(summary: str, format: str, run_id: str) -> Json | None:
    """None for a dialect that has no such item."""
    if format == ANTHROPIC:
        return {"type": "compaction", "content": summary, "encrypted_content": WHOLE_LABEL}
    if format == RESPONSES:
        content = WHOLE_LABEL + base64.b64encode(summary.encode()).decode()
        id = f"cmp_{run_id.removeprefix('run_')}"
        return {"type": "compaction", "id": id, "encrypted_content": content}
    return None


def message_of(summary: str) -> Message:
    return Message("user", [Text(OPENING + summary)])


def since_last(messages: list[Message], *, only_ours: bool = False) -> list[Message]:
    """A Messages client's history from its last `compaction` block on, with the instructions."""
    for index in reversed(range(len(messages))):
        message = messages[index]
        for position in reversed(range(len(message.content))):
            if type(block := message.content[position]) is not Opaque:
                continue
            fields = fields_of(block.native, ANTHROPIC)
            summary = fields.get("content") if fields.get("type") == "compaction" else None
            is_ours = fields.get("encrypted_content") == WHOLE_LABEL
            if summary and isinstance(summary, str) and (is_ours or not only_ours):
                kept = [m for m in messages[:index] if m.role == "system"]
                rest = message.content[position + 1 :]
                turn = [Message(message.role, rest, native=message.native)] if rest else []
                return [*kept, message_of(summary), *turn, *messages[index + 1 :]]
    return messages
