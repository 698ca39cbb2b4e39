"""Limits on JSON beyond its length. Two bytes, `[]`, make an object forty times their size."""

import gc
import sys
from collections.abc import Iterable, Iterator
from itertools import chain

from agentpier.core.threads import LARGE_BYTES

MAX_VALUES = 500_000
"""This is the limit for a request.

A history that fills a context of a million tokens has about a fifth as many values.
"""
MAX_ANSWER_VALUES = 2_000_000
"""This is the limit for one piece of an answer. Log probabilities take up to 200 a token."""
MAX_CHOICES = 128
MAX_DIGITS = 400
"""Reading an integer takes time by the square of its length. The largest float has 309 digits."""

_INTEGERS_PER_VALUE = 5
_PIECE_BYTES = 256 * 1024
# Each byte outside a string becomes the mark of its kind, so that one count finds all of a kind.
_MARKS = bytes.maketrans(b"{.eE:123456789", b"[...,000000000")
_TOO_MANY_DIGITS = b"0" * (MAX_DIGITS + 1)
_BYTES_PER_VALUE = 250
_TEXT_PER_VALUE = 50
"""What is counted for a value has room for this many bytes of text, even at four times the size."""
_COPIES = 2
"""A request holds its body twice: as it came, and as it is sent on."""


class TooMuchJson(ValueError):
    """Its message completes the sentence "The body holds …"."""


def check_values(texts: Iterable[bytes], most: int, *, counts_numbers: bool = True) -> None:
    """Raise `TooMuchJson` if these texts hold over `most` values and names, without building any.

    Integers are cheap, and token ids come by the million, so five of them count as one.
    """
    values = 0
    for text in texts:
        for strings, marks in _outline(text):
            values += strings + marks.count(b"[")
            if counts_numbers:
                integers = max(marks.count(b",") - strings, 0)
                values += marks.count(b".") + integers // _INTEGERS_PER_VALUE
                if _TOO_MANY_DIGITS in marks:
                    raise TooMuchJson(f"a number of more than {MAX_DIGITS} digits")
            if values > most:
                raise TooMuchJson(f"more than {most:,} JSON values")


def memory_for(body: bytes, decoded: object) -> int:
    """About how many bytes a request holds while it runs: its body, translated and sent on."""
    values, levels, level = 0, [], [decoded]
    while level and (values := values + len(level)) < MAX_VALUES:
        levels.append(level)
        level = gc.get_referents(*level)
    # One emoji makes a whole string four times as large. Measuring each value is slow, though.
    is_mostly_text = len(body) > max(LARGE_BYTES, values * _TEXT_PER_VALUE)
    built = sum(map(sys.getsizeof, chain(*levels))) if is_mostly_text else 0
    translated = len(body) + min(values, MAX_VALUES) * _BYTES_PER_VALUE
    return len(body) * _COPIES + max(built, translated)


def _outline(text: bytes) -> Iterator[tuple[int, bytes]]:
    """For each piece of `text`, how many strings begin in it, and the marks of all the rest."""
    start = in_string = 0
    while start < len(text):
        piece = text[start : start + _PIECE_BYTES]
        start += _PIECE_BYTES
        if b"\\" in piece:
            piece = piece.replace(b"\\\\", b"  ").replace(b'\\"', b"  ")
            start += piece.endswith(b"\\")  # What it escapes would open the next piece.
        stretches = piece.split(b'"') if b'"' in piece else [piece]
        outside = b" ".join(stretches[in_string::2])
        yield (len(stretches) - in_string) // 2, outside.translate(_MARKS)
        in_string = (in_string + len(stretches) - 1) % 2
