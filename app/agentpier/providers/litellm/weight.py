"""How much memory litellm takes to translate and send a request."""

import gc

from agentpier.core.messages import Json
from agentpier.formats.codec import too_large

MOST_VALUES = 200_000
"""A request may hold this many JSON values.

litellm walks them many times on the event loop, where nothing else runs meanwhile.
"""

_BYTES_PER_VALUE = 500
_INTEGER_LENGTH = 7
_ASCII_COPIES = 4.5
_WIDE_COPIES = 12
"""It writes the request as one string, which a single emoji makes four times as large."""


def weigh(body: Json) -> int:
    """The bytes at its peak, as measured with litellm 1.115."""
    values, length, is_ascii = 0, 0, True
    level: list[object] = [body]
    while level:
        integers = list(map(type, level)).count(int)  # Token ids come by the million, and cheap.
        if (values := values + len(level) - integers) > MOST_VALUES:
            raise too_large(
                f"This provider is reached through litellm, which takes at most {MOST_VALUES:,} "
                "JSON values in a request."
            )
        texts = [value for value in level if type(value) is str]
        length += sum(map(len, texts)) + integers * _INTEGER_LENGTH
        is_ascii = is_ascii and all(map(str.isascii, texts))
        level = gc.get_referents(*level)
    return int(length * (_ASCII_COPIES if is_ascii else _WIDE_COPIES)) + values * _BYTES_PER_VALUE
