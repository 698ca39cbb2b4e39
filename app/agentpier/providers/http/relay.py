"""Passes a streamed answer on from the socket's callback, so that a chunk wakes no task."""

import asyncio
from collections.abc import Awaitable, Coroutine
from contextlib import suppress
from contextvars import copy_context
from functools import partial

from agentpier.core.errors import UpstreamError
from agentpier.core.parts import WRITTEN, Part, Write
from agentpier.formats.broken_text import Rejoiner
from agentpier.formats.codec import SplitCharacter, encode
from agentpier.formats.decoder import Decoder
from agentpier.providers.answer_size import SMALL_BYTES, AnswerSizes, check_weight, width
from agentpier.providers.http.response import Response

_BURST_BYTES = 16 * 1024
"""No more than this is decoded before other requests get a turn."""
_LAST_BYTES_SECONDS = 0.1


class StreamRelay:
    """The calling task wakes only for a slow client, a flood, a failure and the end."""

    def __init__(
        self, response: Response, decoder: Decoder, write: Write, sizes: AnswerSizes
    ) -> None:
        self._response = response
        self._decoder = decoder
        self._frames = decoder.framing()
        self._write = write
        self._sizes = sizes
        self._size = self._kept = 0
        """What the answer holds so far, with and without a frame that has not ended."""
        self._allowed = SMALL_BYTES
        self._width = 1
        self._rejoiner: Rejoiner | None = None
        """Only a stream that has split a character gets one."""
        self._writing: Awaitable[None] | None = None
        self._error: BaseException | None = None

    async def run(self) -> None:
        response, decoder = self._response, self._decoder
        listener = partial(copy_context().run, self._pass_on)
        try:
            while not (decoder.done or response.is_drained):
                if not self._pass_on():
                    await response.wait(listener)
                if writing := self._writing:
                    self._writing = None
                    await writing
                if self._error:
                    raise self._error
                if (size := self._size) > self._allowed:
                    await self._sizes.grow(response, size * self._width)
                    self._allowed = size + SMALL_BYTES
                if response.is_ready() and not (decoder.done or response.is_drained):
                    await asyncio.sleep(0)  # More is waiting, so nothing else would let others in.
        finally:
            # No client is shown a usage, so there is nothing to wait for.
            counting = self._write([usage]) if (usage := decoder.held_usage()) else None
            for unawaited in (self._writing, counting):
                if isinstance(unawaited, Coroutine):
                    unawaited.close()
            del self._writing, self._error, self._frames  # An error's frames keep this object.
        if not response.is_drained:
            # The connection can be used again only once its closing chunk has been read.
            with suppress(TimeoutError, UpstreamError):
                async with asyncio.timeout(_LAST_BYTES_SECONDS):
                    await response.read_some()

    def _pass_on(self) -> bool:
        """Decode and write what has arrived. Returns whether the task is needed."""
        response, decoder = self._response, self._decoder
        parts: list[Part] = []
        try:
            data = response.take(_BURST_BYTES)
            # At the end, a last frame may lack its blank line.
            frames = self._frames.feed(data + b"\n\n" if response.is_drained else data)
            if is_large := self._allowed > SMALL_BYTES:
                self._weigh(frames)  # First, since decoding is what takes the memory.
            try:
                if self._rejoiner is None:
                    try:
                        for frame in frames:
                            decoder.frame(frame, parts)
                            if decoder.done:  # OpenRouter sends `[DONE]` after any format's end.
                                break
                    except SplitCharacter:
                        self._decode_rejoined(frames[frames.index(frame) :], parts)
                else:
                    self._decode_rejoined(frames, parts)
                if is_large and frames:  # Most of a long stream is envelope, which nobody keeps.
                    self._kept += len(encode(parts)) if parts else sum(map(len, frames))
                    self._size = self._kept
                else:
                    self._size += len(data)
                    if frames:
                        self._kept = self._size
            finally:
                if parts and (writing := self._write(parts)) is not WRITTEN:
                    self._writing = writing
        except Exception as error:
            self._error = error
            return True
        is_held_up = self._writing is not None or self._size > self._allowed
        return is_held_up or decoder.done or response.is_drained

    def _weigh(self, frames: list[bytes]) -> None:
        self._width = max([self._width, *map(width, frames)])
        check_weight(self._size * self._width)

    def _decode_rejoined(self, frames: list[bytes], parts: list[Part]) -> None:
        self._rejoiner = self._rejoiner or Rejoiner()
        for frame in self._rejoiner.feed(frames, is_last=self._response.is_drained):
            if not self._decoder.done:
                self._decoder.frame(frame, parts)
