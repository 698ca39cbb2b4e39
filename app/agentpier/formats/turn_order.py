"""Puts a history in the one order that every chat template takes.

Qwen's allow one system message, and only first. Gemma's and Mistral's want the user to open and the
two sides to alternate, and Mistral's do not count calls or their results as a turn. What a message
becomes never depends on anything after the next answer, so a prefix cache keeps hitting.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby

from msgspec.structs import replace

from agentpier.core.messages import INSTRUCTION_ROLES, Block, Message, Reasoning, Text, ToolResult
from agentpier.formats.history import attachments_of

FIRST_WORDS = "Begin."
"""What the user is made to say where a provider wants the user to speak first."""
_OPENING = Message("user", [Text(FIRST_WORDS)])
_AFTER_RESULTS = Message("assistant", [Text("I have the results.")])
_REMINDER = "<system-reminder>"


def add_in_order(ordered: list[Message], messages: list[Message], *, moves_media: bool) -> None:
    """Extend `ordered` by messages that have been through `history.repair`.

    `moves_media` is for a wire whose tool results hold only text.
    """
    start = 0
    if not ordered:
        while start < len(messages) and is_instruction(messages[start]):
            start += 1
        if start:
            ordered.append(_joined([replace(m, role="system") for m in messages[:start]]))
    # The last message may yet have to take in its neighbour.
    turns = _turns([*ordered[-1:], *messages[start:]] if _is_open(ordered) else messages[start:])
    if _is_open(ordered):
        ordered.pop()
    for role, group in groupby(_moved(turns) if moves_media else turns, lambda m: m.role):
        _add(ordered, list(group), role)
    if not ordered or ordered[-1].role == "system":
        ordered.append(_OPENING)


def _is_open(ordered: list[Message]) -> bool:
    return bool(ordered) and ordered[-1].role == "user"


def is_instruction(message: Message) -> bool:
    return message.role in INSTRUCTION_ROLES and all(
        type(block) is Text for block in message.content
    )


def _turns(messages: list[Message]) -> Iterator[Message]:
    for message in messages:
        if message.role in INSTRUCTION_ROLES:
            if content := [_as_reminder(b) for b in message.content if not _is_blank(b)]:
                yield Message("user", content)
        elif message.role != "assistant" or not all(map(_is_blank, message.content)):
            yield message


def _is_blank(block: Block) -> bool:
    """Whether a block says nothing. Templates refuse an answer that has only such blocks."""
    return type(block) is Reasoning or (type(block) is Text and not block.text)


def _as_reminder(block: Block) -> Block:
    if type(block) is not Text or _is_reminder(block):
        return block
    return replace(block, text=f"{_REMINDER}\n{block.text}\n</system-reminder>")


def _is_reminder(block: Block) -> bool:
    return type(block) is Text and block.text.startswith(_REMINDER)


def _moved(messages: Iterable[Message]) -> Iterator[Message]:
    for message in messages:
        if message.role == "tool" and (attachments := attachments_of(message)):
            yield replace(message, content=list(map(_only_text, message.content)))
            yield Message("user", attachments)
        else:
            yield message


def _only_text(result: Block) -> Block:
    assert type(result) is ToolResult
    return replace(result, content=[block for block in result.content if type(block) is Text])


def _add(ordered: list[Message], group: list[Message], role: str) -> None:
    previous = ordered[-1].role if ordered else "system"
    message = group[0] if len(group) == 1 else _joined(group)
    if (previous, role) == ("system", "assistant"):
        ordered.append(_OPENING)
    elif (previous, role) == ("tool", "user"):
        # Agents add a reminder to most results. With an answer made up before each, the model
        # would learn to stop there.
        if all(_is_reminder(block) for each in group for block in each.content):
            *others, last = ordered[-1].content
            assert type(last) is ToolResult
            texts = [block for block in message.content if type(block) is Text]
            last = replace(last, content=[*last.content, *texts])
            ordered[-1] = replace(ordered[-1], content=[*others, last])
            return
        ordered.append(_AFTER_RESULTS)
    ordered.append(message)


def _joined(group: list[Message]) -> Message:
    """Neighbouring texts become one, since many templates take only a string."""
    is_one_speaker = len({message.name for message in group}) == 1
    blocks: list[Block] = []
    for message in group:
        if message.name and not is_one_speaker:
            blocks.append(Text(f"{message.name}:"))
        blocks += message.content
    content: list[Block] = []
    for kind, run in groupby(blocks, type):
        alike = list(run)
        if kind is Text and len(alike) > 1:
            text = "\n\n".join(b.text for b in alike if type(b) is Text and b.text)
            content.append(Text(text, cache=next((b.cache for b in alike if b.cache), None)))
        else:
            content += alike
    return replace(group[-1], content=content, name=group[0].name if is_one_speaker else None)
