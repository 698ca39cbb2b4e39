"""Sets how a process that is all ours frees its memory."""

import ctypes
import gc
from collections.abc import Sized
from contextlib import suppress

_YOUNG = (20_000, 20)
"""Our requests leave no cycles, so passes can be rare. Libraries do leave some."""
_CROWD = 2000
_PASSES_IN_A_CROWD = 10
"""Of the middle generation. Opening 10,000 streams makes five, so more than this is garbage."""
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_HUGE_BYTES = 8 << 20


def give_back_huge_blocks() -> None:
    """Left to itself, glibc keeps freed blocks of up to 32 MB: 100 MB after a few large bodies."""
    with suppress(AttributeError, OSError, TypeError):  # Other systems have no `mallopt`.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _HUGE_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 2 * _HUGE_BYTES)


def tune_collector(runs: Sized) -> None:
    """A full pass takes a second beside 10,000 runs, so it waits until most have ended."""

    def after_pass(phase: str, info: dict[str, int]) -> None:
        if phase != "stop":
            return
        if len(runs) < _CROWD:
            gc.set_threshold(*_YOUNG, 1)
        elif gc.get_threshold()[2] == 1:
            gc.set_threshold(*_YOUNG, gc.get_count()[2] + _PASSES_IN_A_CROWD)

    # What start-up made lives forever, so the collector need not walk it again.
    gc.freeze()
    gc.set_threshold(*_YOUNG, 1)
    gc.callbacks.append(after_pass)
