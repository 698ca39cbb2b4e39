"""Every replica's events in one stream, a batch to an entry.

A batch's first position is the server's clock in microseconds, or one past the last position if
that is later. So positions keep growing through a restart that loses the stream. An entry also
says how many frames came before it, which tells a reader what was trimmed before it could look.
"""

import secrets
import time
from collections.abc import Callable
from typing import Any

from msgspec import msgpack

from agentpier.core.errors import StateUnavailable
from agentpier.core.events import EventsDropped
from agentpier.formats.codec import encode
from agentpier.state.batch_writer import BatchWriter
from agentpier.state.interface import Frame
from agentpier.state.shared.client import (
    HEARTBEAT,
    PREFIX,
    Address,
    Client,
    Connection,
    Line,
    exchange,
)
from agentpier.state.shared.space import SharedSpace

MAX_PENDING_BYTES = 8 << 20
STREAM_SECONDS = 300
_FRAME_OVERHEAD = 150
_BACKLOG_ENTRIES = 1000
_WRITE_DELAY = 0.025
"""Each batch wakes every replica, so this bounds what a few streams cost all the others."""
_STREAM = f"{PREFIX}events"

_decode = msgpack.Decoder(list[Frame]).decode

# Streams trim by count or by id but not by size, so a list beside it remembers each entry's size.
_APPEND = """
local batch, frames, count, floor, max_bytes, seconds = unpack(ARGV)
local stream = prefix .. 'events'
local totals, sizes = stream .. ':totals', stream .. ':sizes'
local now = micros()
local saved = call('HMGET', totals, 'last', 'count')
local last, before = saved[1] or 0, saved[2] or 0
local first = math.max(now, last + 1, floor + 1)
local place = table.concat({last, before, count}, ' ')
call('XADD', stream, int(first) .. '-0', batch, frames, 'place', place)
call('HSET', totals, 'last', int(first + count - 1), 'count', int(before + count))
call('RPUSH', sizes, int(first) .. ' ' .. #frames)
local bytes = call('HINCRBY', totals, 'bytes', #frames)
for _ = 1, 1000 do
  local position, size = string.match(call('LINDEX', sizes, 0), '(%d+) (%d+)')
  local is_due = bytes > tonumber(max_bytes) or position + seconds * 1e6 < now
  if not is_due or tonumber(position) == first then break end
  call('LPOP', sizes)
  call('XTRIM', stream, 'MINID', int(position + 1))
  bytes = call('HINCRBY', totals, 'bytes', '-' .. size)
end
for _, key in ipairs({stream, totals, sizes}) do call('EXPIRE', key, seconds) end
"""


class SharedRelay:
    def __init__(self, address: Address, client: Client, space: SharedSpace) -> None:
        self._client = client
        self._space = space
        self._id = secrets.token_hex(8).encode()
        self._serial = 0
        self._outbox: list[Frame] = []
        self._outbox_bytes = 0
        self._dropped = 0
        self._unshared = 0
        """Frames that only this replica's subscribers got, of which the others must be told."""
        self._unechoed: dict[bytes, tuple[list[Frame], int]] = {}
        """Batches that were sent and have not come back yet, with their sizes."""
        self._room = MAX_PENDING_BYTES
        self._position = 0
        self._last_entry: bytes | None = None
        self._counted = 0
        self._early: list[tuple[int, Frame]] = []
        self._deliver: Callable[[int, Frame], None] = lambda *early: self._early.append(early)
        self.writer = BatchWriter("Events", self._write, _WRITE_DELAY, idle=HEARTBEAT)
        self.line = Line(address, self._read, self._deliver_here)

    def listen(self, deliver: Callable[[int, Frame], None]) -> None:
        self._deliver = deliver
        for early in self._early:
            deliver(*early)
        self._early.clear()

    def send(self, frame: Frame) -> None:
        size = len(frame.data) + _FRAME_OVERHEAD
        if self._outbox_bytes + size > min(self._room, self._space.event_batch_bytes):
            self._dropped += 1
        else:
            self._outbox.append(frame)
            self._outbox_bytes += size
        self.writer.nudge()

    async def _write(self) -> None:
        frames, size = self._outbox, self._outbox_bytes
        if self._dropped:
            frames.append(_notice(self._dropped))
        if not frames and (self.line.problem or not self._unshared):
            return
        unshared = self._unshared
        sent = [_notice(unshared), *frames] if unshared else frames
        self._outbox, self._outbox_bytes, self._dropped = [], 0, 0
        self._serial += 1
        batch = b"%b:%d" % (self._id, self._serial)
        self._unechoed[batch] = (frames, size)
        self._room -= size
        try:
            self.line.check()
            terms = (len(sent), self._position, self._space.event_bytes, STREAM_SECONDS)
            await self._client.run(_APPEND, batch, msgpack.encode(sent), *terms)
            self._unshared = 0
        except StateUnavailable:
            self._unshared += len(frames)
            self._deliver_here()

    async def _read(self, connection: Connection) -> None:
        if self._last_entry is None:
            backlog = ("XREVRANGE", _STREAM, "+", "-", "COUNT", _BACKLOG_ENTRIES)
            self._receive((await exchange(connection, *backlog))[::-1])
        self.line.ready()
        wait = ("XREAD", "COUNT", 100, "BLOCK", int(HEARTBEAT * 1000), "STREAMS", _STREAM)
        while True:
            for _, entries in await exchange(connection, *wait, self._last_entry or 0) or ():
                self._receive(entries)

    def _receive(self, entries: list[Any]) -> None:
        for self._last_entry, (batch, data, _, place) in entries:
            first = int(self._last_entry.partition(b"-")[0])
            previous, before, count = map(int, place.split())
            if before > self._counted:
                self._deliver_from(previous, [_notice(before - self._counted)])
            self._counted = before + count
            if not batch.startswith(self._id):
                self._deliver_from(first, _decode(data))
            elif batch in self._unechoed:
                frames = self._take(batch)
                self._deliver_from(first + count - len(frames), frames)

    def _deliver_here(self) -> None:
        """Stop waiting for echoes, and use the gap before the server's next position."""
        for batch in list(self._unechoed):
            last = self._position or time.time_ns() // 1000
            self._deliver_from(last + 1, self._take(batch))

    def _take(self, batch: bytes) -> list[Frame]:
        frames, size = self._unechoed.pop(batch)
        self._room += size
        return frames

    def _deliver_from(self, first: int, frames: list[Frame]) -> None:
        for position, frame in enumerate(frames, first):
            self._position = max(position, self._position + 1)
            self._deliver(self._position, frame)


def _notice(count: int) -> Frame:
    notice = EventsDropped(count, time=time.time())
    return Frame(notice.type, None, None, None, encode(notice))
