"""Signals to a child and all that it has started."""

import os


def signal_group(group: int, number: int) -> bool:
    """Whether any process was left to receive the signal."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):  # macOS gives the latter for zombies.
        return False
    return True
