"""Mends JSON that holds half a character, as programs leave it that cut text to a length."""

import re

_MOST_MENDED = 100_000
"""Each repair takes time and memory, and data that needs more than this is not text."""
_HIGH = rb"\\u[dD][89abAB][0-9a-fA-F]{2}"
_LOW = rb"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_LONE = re.compile(rb"%b(?!%b)|%b(?<!%b%b)" % (_HIGH, _LOW, _LOW, _HIGH, _LOW))
_CUT_UTF8 = rb"[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2}"
_FIRST_HALF = re.compile(rb'(?:(?<!\\)%b|%b)(?=")' % (_HIGH, _CUT_UTF8))
_SECOND_HALF = re.compile(rb'(?<=")(?:%b|[\x80-\xbf])' % _LOW)
_LONGEST_SPLIT_FRAME = 64 * 1024
_REPLACEMENT = "\ufffd"
_NOT_IN_UTF8 = b"\xff"


def mend(data: bytes) -> bytes:
    """`data` with U+FFFD in place of each lone surrogate, and of bytes that are not UTF-8."""
    if not data.isascii():
        text = data.decode(errors="replace")
        if text.count(_REPLACEMENT) > _MOST_MENDED:
            return data
        data = text.encode()
    if b"\\ud" not in data and b"\\uD" not in data:
        return data
    # With the escaped backslashes set aside, each one that is left begins an escape.
    plain = data.replace(b"\\\\", _NOT_IN_UTF8)
    return _LONE.sub(_REPLACEMENT.encode(), plain, _MOST_MENDED).replace(_NOT_IN_UTF8, b"\\\\")


def ends_in_half(frame: bytes) -> bool:
    """Whether a string of this frame ends in a character that the next frame may finish."""
    return len(frame) <= _LONGEST_SPLIT_FRAME and _FIRST_HALF.search(frame) is not None


class Rejoiner:
    """Holds back a frame that ends in half a character, and moves that half to the other."""

    def __init__(self) -> None:
        self._held: bytes | None = None

    def feed(self, frames: list[bytes], *, is_last: bool) -> list[bytes]:
        ready = []
        for frame in frames:
            if held := self._held:
                first, second = _FIRST_HALF.search(held), _SECOND_HALF.search(frame)
                if first and second:
                    held = _FIRST_HALF.sub(b"", held)
                    frame = frame[: second.start()] + first[0] + frame[second.start() :]
                ready.append(mend(held))
            self._held = frame if ends_in_half(frame) else None
            ready += [] if self._held else [frame]
        if is_last and self._held:
            ready.append(mend(self._held))
            self._held = None
        return ready
