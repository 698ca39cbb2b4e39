"""How likely it is that a file is only half-written, and how long that makes an edit wait.

Nothing marks the end of a file that a script writes in pieces. All that can be done is to compare
it with its last good text, and to give the script time in proportion to the harm of a mistake.
"""

import math
from enum import IntEnum
from itertools import takewhile
from typing import NamedTuple


class Doubt(IntEnum):
    WHOLE = 1
    """It ends as it did, or was renamed into place."""
    NEW_ENDING = 2
    SHORTER = 3
    """Its last lines are gone, as when someone deletes the last key."""
    CUT = 4
    """It is empty, stops abruptly, or has just been seen with only a part of this text."""
    UNFINISHED = 5
    """A program has it open for writing, or it stops in the middle of one of its old lines."""


class Wait(NamedTuple):
    """Seconds that a file must have stayed the same."""

    to_take_away: float
    to_apply: float
    to_loosen: float


WAITS = {
    Doubt.WHOLE: Wait(0, 0, 0.6),
    Doubt.NEW_ENDING: Wait(0, 0, 4),
    Doubt.SHORTER: Wait(0.6, 3, 6),
    Doubt.CUT: Wait(3, 6, 6),
    Doubt.UNFINISHED: Wait(30, math.inf, math.inf),
}


def doubt_about(old: str, new: str, *, is_renamed: bool, has_grown: bool) -> Doubt:
    before, after = old.rstrip().splitlines(), new.rstrip().splitlines()
    if before == after:
        return Doubt.WHOLE
    if not after:
        return Doubt.CUT
    is_beginning, has_fewer_lines = old.startswith(new), len(after) < len(before)
    if ends_as_before(old, new):
        return Doubt.NEW_ENDING if has_fewer_lines or has_grown else Doubt.WHOLE
    if is_renamed:
        return Doubt.NEW_ENDING if has_fewer_lines or is_beginning else Doubt.WHOLE
    is_abrupt = old.endswith("\n") and not new.endswith("\n")
    is_mid_line = is_beginning and after[-1] != before[len(after) - 1].rstrip()
    if is_mid_line and (has_fewer_lines or is_abrupt):
        return Doubt.UNFINISHED
    if has_grown or is_abrupt:
        return Doubt.CUT
    return Doubt.SHORTER if is_beginning or has_fewer_lines else Doubt.NEW_ENDING


def ends_as_before(old: str, new: str) -> bool:
    """Lines repeat, so those that both end with must be found nowhere else in the old text."""
    pairs = zip(*(reversed(text.rstrip().splitlines()) for text in (old, new)), strict=False)
    shared = [line for line, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
    ending, text = "\n".join(["", *reversed(shared), ""]), f"\n{old.rstrip()}\n"
    return bool(shared) and text.find(ending) == len(text) - len(ending)
