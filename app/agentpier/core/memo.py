"""Lets a run translate each of its messages once, however many turns it takes."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar, TypeVarTuple

from msgspec import Raw, json

from agentpier.core.messages import Json, Message

Memo = dict[object, Any]
"""What a run's earlier turns have worked out. Only this module reads or writes it."""


class Translation(Protocol):
    def extend(self, messages: list[Message]) -> None:
        """Take in the start of a conversation, or more of it from the model's answer on."""


T = TypeVar("T")
Kind = TypeVar("Kind", bound=Translation)
Inputs = TypeVarTuple("Inputs")


def translated(
    memo: Memo | None, messages: list[Message], kind: Callable[[*Inputs], Kind], *settings: *Inputs
) -> Kind:
    """A `kind(*settings)` that has taken in `messages`. The caller must not change its contents.

    The last turn's is carried on if this conversation continues that one. After anything else,
    such as an edited history or a fallback to another model, the work starts afresh.
    """
    translation: Kind | None = None
    news = messages
    # It leaves the memo while it changes, so that a failure cannot leave half of it there.
    if memo and (entry := memo.pop(kind, None)):
        old_settings, known, old = entry
        rest = messages[len(known) :]
        is_between_turns = not rest or (
            rest[0].role == "assistant" and known and known[-1].role in ("user", "tool")
        )
        if is_between_turns and old_settings == settings and messages[: len(known)] == known:
            translation, news = old, rest
    if translation is None:
        translation = kind(*settings)
    translation.extend(news)
    if memo is not None:
        memo[kind] = settings, messages.copy(), translation
    return translation


def remembered(memo: Memo | None, work: Callable[[*Inputs], T], *inputs: *Inputs) -> T:
    """`work(*inputs)`, unless the last turn had the same inputs. Neither may be changed later."""
    if memo is None:
        return work(*inputs)
    if work not in memo or memo[work][0] != inputs:
        memo[work] = inputs, work(*inputs)
    result: T = memo[work][1]
    return result


def written(memo: Memo, entries: list[Json]) -> list[Raw]:
    """Each entry as JSON. Those that the last turn began with are not written again."""
    known, texts = memo.get(written, ([], []))
    if entries[: len(known)] != known:
        known, texts = [], []
    whole: list[Raw] = texts + [Raw(json.encode(entry)) for entry in entries[len(known) :]]
    memo[written] = entries.copy(), whole
    return whole
