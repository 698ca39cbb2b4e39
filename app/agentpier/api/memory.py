"""Sets how a process that is all ours frees its memory."""

import ctypes
import gc
from collections.abc import Sized
from contextlib import suppress

from agentpier.providers.wire import after_loading

_YOUNG, _MIDDLE = 20_000, 20
"""Our requests leave no cycles, so passes can be rare. Libraries do leave some."""
_YOUNG_WITHOUT_GARBAGE = 100_000
"""A few dozen long conversations are this many objects, and a pass over them frees nothing.

So much garbage would take 10 MB, which is why one pass that finds none only doubles the interval.
"""
_LITTLE_GARBAGE = 1000
_CROWD = 2000
_PASSES_IN_A_CROWD = 10
"""Opening 10,000 streams makes five passes of the middle generation, so more means garbage."""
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
        young, (last_young, _, old) = _YOUNG, gc.get_threshold()
        if len(runs) < _CROWD:
            old = 1
            if info["collected"] < _LITTLE_GARBAGE:
                young = min(2 * last_young, _YOUNG_WITHOUT_GARBAGE)
        elif old == 1:
            old = gc.get_count()[2] + _PASSES_IN_A_CROWD
        gc.set_threshold(young, _MIDDLE, old)

    # What start-up made lives forever, so the collector need not walk it again.
    gc.freeze()
    # Walking litellm's objects would hold the loop for a quarter of a second each time.
    after_loading["litellm"] = [gc.freeze]
    gc.set_threshold(_YOUNG, _MIDDLE, 1)
    gc.callbacks.append(after_pass)
