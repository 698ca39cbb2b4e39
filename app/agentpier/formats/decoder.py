"""What the decoders of all wires share."""

import secrets
from abc import abstractmethod
from collections.abc import Hashable
from typing import ClassVar

from msgspec import Struct

from agentpier.core.errors import UpstreamError
from agentpier.core.messages import Native
from agentpier.core.parts import CallDelta, CallStart, Finish, FinishReason, Part, Usage
from agentpier.formats.codec import unreadable
from agentpier.formats.failures import upstream_error
from agentpier.formats.framing import Lines, ServerEvents
from agentpier.formats.limits import MAX_CHOICES


class Decoder:
    """Turns one upstream answer into parts, which it appends to `parts`.

    A streamed answer is `frame` for each frame; a plain one is `whole`. Then comes `close`.
    """

    __slots__ = ()  # So that a decoder can be a `Struct`, which is quicker to make.

    framing: ClassVar[type[Lines] | type[ServerEvents]] = ServerEvents
    done = False
    """Set at the format's last frame, so that nobody waits for the connection to close."""

    @abstractmethod
    def frame(self, data: bytes, parts: list[Part]) -> None: ...

    @abstractmethod
    def whole(self, body: bytes, parts: list[Part], /) -> None: ...

    @abstractmethod
    def close(self, parts: list[Part]) -> None:
        """Add what had to wait for the end. Raise `ended_early()` if the end never came."""

    def held_usage(self) -> Usage | None:
        """What `close` would report, for a stream that may never get that far."""
        return None

    def failure(self, status: int, body: bytes) -> UpstreamError:
        return upstream_error(status, body)


def ended_early() -> UpstreamError:
    return UpstreamError("The answer ended before it was finished.", code="upstream_incomplete")


def too_many_choices() -> UpstreamError:
    return unreadable(f"It has more than {MAX_CHOICES} choices, which is the limit")


class CallNumbering(Struct):
    """Numbers one choice's tool calls from 0 and gives each an id of its own.

    A `key` is whatever the upstream uses to say which call a fragment belongs to.
    """

    _choice: int = 0
    _ids: set[str] = set()
    _indexes: dict[Hashable, int] = {}
    _empty: set[int] = set()

    def __len__(self) -> int:
        return len(self._ids)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._indexes

    def start(
        self, key: Hashable, id: str | None, name: str, native: Native | None = None
    ) -> CallStart:
        if not id or id in self._ids:
            id = f"call_{secrets.token_hex(12)}"
        index = self._indexes[key] = len(self._ids)
        self._ids.add(id)
        self._empty.add(index)
        return CallStart(index, id, name, self._choice, native)

    def extend(self, key: Hashable, arguments: str) -> CallDelta:
        if key not in self._indexes:
            raise UpstreamError(
                "Arguments arrived for a tool call that was never opened.",
                code="upstream_bad_response",
            )
        index = self._indexes[key]
        if index in self._empty and arguments.strip():
            self._empty.remove(index)
        return CallDelta(index, arguments, self._choice)

    def finish(self, reason: FinishReason, native: Native | None = None) -> list[Part]:
        """End the choice. A call without arguments gets `{}`, unless it was cut off."""
        if reason not in ("stop", "tool_calls"):
            return [Finish(reason, self._choice, native)]
        if not self._ids:
            return [Finish("stop", self._choice, native)]
        parts: list[Part] = [CallDelta(index, "{}", self._choice) for index in sorted(self._empty)]
        parts.append(Finish("tool_calls", self._choice, native))
        return parts
