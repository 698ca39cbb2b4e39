"""The responses that one WebSocket can continue although they were not stored."""

from collections.abc import Callable
from typing import NamedTuple

from agentpier.core.errors import AgentpierError
from agentpier.core.messages import Json

_MAX_LANES = 32


class Recent(NamedTuple):
    id: str
    items: list[Json]
    """The whole conversation, up to and with this response's output."""
    size: int


class RecentResponses:
    """Keeps the latest of each lane, which is what a client calls a `stream_id`."""

    def __init__(self, hold: Callable[[int], None]) -> None:
        """`hold` is told how many bytes are kept in all, and may refuse them."""
        self._hold = hold
        self._lanes: dict[str | None, Recent] = {}

    def find(self, id: object) -> Recent | None:
        return next((recent for recent in self._lanes.values() if recent.id == id), None)

    def keep(self, lane: str | None, recent: Recent) -> None:
        """One that does not fit is not found later, and the client then sends its history."""
        others = [entry for entry in self._lanes.items() if entry[0] != lane]
        self._settle(dict([*others, (lane, recent)][-_MAX_LANES:]))

    def forget(self, id: object) -> None:
        if self.find(id):
            self._settle({lane: kept for lane, kept in self._lanes.items() if kept.id != id})

    def _settle(self, lanes: dict[str | None, Recent]) -> None:
        try:
            self._hold(sum(recent.size for recent in lanes.values()))
        except AgentpierError:
            lanes = {}
            self._hold(0)
        self._lanes = lanes
