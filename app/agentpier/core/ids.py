"""Random ids. A run needs six, so the system is asked for many at a time."""

import os

_BYTES = 8
_AT_A_TIME = 256
_unused: list[str] = []
os.register_at_fork(after_in_child=_unused.clear)


def random_id() -> str:
    """Sixteen hexadecimal digits that nobody can guess."""
    while True:
        try:
            return _unused.pop()
        except IndexError:
            _unused.extend(os.urandom(_BYTES * _AT_A_TIME).hex(" ", _BYTES).split())
