"""The ways in which a client's history is shortened. In each, calls keep their results."""

from collections import deque

from msgspec.structs import replace

from agentpier.core.messages import (
    INSTRUCTION_ROLES,
    Block,
    Json,
    Message,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)
from agentpier.core.models import estimate_tokens
from agentpier.formats.context.asking import ClearReasoning, ClearResults, ContextEdits
from agentpier.formats.context.summary_items import message_of

_CLEARED = Text("[This result was cleared to save room.]")
BEFORE_TRUNCATION = 0.95
"""The share of the window that a prompt may fill."""
_AFTER_TRUNCATION = 0.6


def cleared(
    history: list[Message], asked: ContextEdits, tokens: float
) -> tuple[list[Message], list[Json]]:
    """The history of a prompt of `tokens`, and the edits that applied, as Anthropic lists them."""
    applied: list[Json] = []

    def adopt(kind: str, edited: list[Message], **counts: int) -> list[Message]:
        saved = max(estimate_tokens(history) - estimate_tokens(edited), 0)
        applied.append({"type": kind, "cleared_input_tokens": saved, **counts})
        return edited

    if asked.clear_reasoning:
        edited, count = _without_reasoning(history, asked.clear_reasoning)
        if count:
            history = adopt(asked.clear_reasoning.type, edited, cleared_thinking_turns=count)
    if edit := asked.clear_results:
        edited, count = _without_results(history, edit, tokens)
        least = edit.clear_at_least.value if edit.clear_at_least else 0
        if count and (not least or estimate_tokens(history) - estimate_tokens(edited) >= least):
            history = adopt(edit.type, edited, cleared_tool_uses=count)
    return history, applied


def truncated(history: list[Message], room: float) -> list[Message]:
    """The instructions, the user's latest words, and as many of the latest turns as fit.

    Turns go in large steps that are worked out from the start of the history. So the client's
    next request, which is this one and more, mostly begins as this one did.
    """
    asked = max((n for n, message in enumerate(history) if message.role == "user"), default=-1)
    stay = {asked, *(n for n, message in enumerate(history) if message.role in INSTRUCTION_ROLES)}
    room -= estimate_tokens([message for message in history if message.role in INSTRUCTION_ROLES])
    turns: list[tuple[int, int]] = []
    for index, message in enumerate(history):
        size = 0 if message.role in INSTRUCTION_ROLES else estimate_tokens([message])
        if turns and (message.role == "tool" or not size):
            turns[-1] = turns[-1][0], turns[-1][1] + size
        else:
            turns.append((index, size))
    kept: deque[tuple[int, int]] = deque()
    used = 0
    for turn in turns:
        kept.append(turn)
        if (used := used + turn[1]) > room:
            while used > room * _AFTER_TRUNCATION and len(kept) > 1:
                index, size = kept.popleft()
                used -= 0 if index == asked else size
    start = kept[0][0] if kept else 0
    # Some providers refuse a conversation that begins with the model's turn.
    while 0 < start < asked and history[start].role != "user":
        start += 1
    return [message for n, message in enumerate(history) if n >= start or n in stay]


def after_summary(history: list[Message], summary: str, room: float) -> list[Message]:
    """The instructions and the summary, then the latest words and results if they fit in `room`."""
    opening = [*(m for m in history if m.role in INSTRUCTION_ROLES), message_of(summary)]
    latest = [message for message in truncated(history, 0) if message.role not in INSTRUCTION_ROLES]
    while latest and estimate_tokens(opening + latest) > room:
        latest = latest[:1] if len(latest) > 1 and latest[0].role == "user" else []
    return opening + latest


def _without_reasoning(history: list[Message], edit: ClearReasoning) -> tuple[list[Message], int]:
    """Clear old reasoning. What came since the user's latest words stays, as providers require."""
    if isinstance(edit.keep, str) or edit.keep.type == "all":
        return history, 0
    asked = max((n for n, message in enumerate(history) if message.role == "user"), default=0)
    thinking = [n for n, message in enumerate(history) if Reasoning in map(type, message.content)]
    old = {n for n in thinking[: max(len(thinking) - edit.keep.value, 0)] if n < asked}
    edited = [_unreasoned(message) if n in old else message for n, message in enumerate(history)]
    return [message for message in edited if message.content], len(old)


def _unreasoned(turn: Message) -> Message:
    """A turn without its reasoning.

    Clearing its origin also drops its items' ids, which OpenAI refuses without the reasoning.
    """
    content: list[Block] = [block for block in turn.content if type(block) is not Reasoning]
    return replace(turn, content=content, origin="")


def _without_results(
    history: list[Message], edit: ClearResults, tokens: float
) -> tuple[list[Message], int]:
    # Some servers give the same id in every turn, so a result belongs to the latest such call.
    uses: list[tuple[ToolCall, ToolResult]] = []
    calls: dict[str, ToolCall] = {}
    for block in (block for message in history for block in message.content):
        if type(block) is ToolCall:
            calls[block.id] = block
        elif type(block) is ToolResult and block.call_id in calls:
            uses.append((calls[block.call_id], block))
    by_count = edit.trigger and edit.trigger.type == "tool_uses" and len(uses) > edit.trigger.value
    if not (by_count or tokens > edit.threshold):
        return history, 0
    excluded, inputs = set(edit.exclude_tools or ()), edit.clear_tool_inputs
    old = [
        use for use in uses[: max(len(uses) - edit.keep.value, 0)] if use[0].name not in excluded
    ]
    emptied = set(inputs) if isinstance(inputs, list) else set()
    instead: dict[int, Block] = {}
    for call, result in old:
        instead[id(result)] = replace(result, content=[_CLEARED])
        if inputs is True or call.name in emptied:
            instead[id(call)] = replace(call, arguments="" if call.is_text else "{}")
    edited = [
        replace(message, content=[instead.get(id(block), block) for block in message.content])
        if any(id(block) in instead for block in message.content)
        else message
        for message in history
    ]
    return edited, len(old)
