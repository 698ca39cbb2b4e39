"""Bounds the memory that providers' answers take, each alone and all together."""

from agentpier.core.errors import UpstreamError

SMALL_BYTES = 1 << 20
"""An answer up to this size is not counted."""
MOST_BYTES = 64 << 20
MOST_BYTES_TOGETHER = 128 << 20


class AnswerSizes:
    """The large answers that are being read."""

    def __init__(self) -> None:
        self._sizes: dict[object, int] = {}

    def record(self, answer: object, size: int) -> None:
        self._sizes[answer] = size
        if size > MOST_BYTES:
            raise _refusal(f"The answer is over {MOST_BYTES >> 20} MB.")
        if sum(self._sizes.values()) > MOST_BYTES_TOGETHER:
            raise _refusal(
                f"The large answers under way are over {MOST_BYTES_TOGETHER >> 20} MB together."
            )

    def forget(self, answer: object) -> None:
        self._sizes.pop(answer, None)


def _refusal(message: str) -> UpstreamError:
    return UpstreamError(message, code="upstream_bad_response")
