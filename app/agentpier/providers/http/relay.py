"""Passes a streamed answer on from the socket's callback, so that a chunk wakes no task."""

import asyncio
from collections.abc import Awaitable, Coroutine
from contextlib import suppress
from contextvars import copy_context
from functools import partial

from agentpier.core.errors import UpstreamError
from agentpier.core.parts import WRITTEN, Part, Write
from agentpier.formats.codec import encode
from agentpier.formats.decoder import Decoder
from agentpier.providers.answer_size import SMALL_BYTES, AnswerSizes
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
        self._size = 0
        self._writing: Awaitable[None] | None = None
        self._error: BaseException | None = None

    async def run(self) -> None:
        response, decoder = self._response, self._decoder
        listener = partial(copy_context().run, self._pass_on)
        try:
            while not (decoder.done or response.is_drained):
                self._pass_on()
                if not (self._writing or self._error or decoder.done or response.is_drained):
                    await response.wait(listener)
                if writing := self._writing:
                    self._writing = None
                    await writing
                    if response.is_ready:
                        await response.wait()  # The write may not have given others a turn.
                if self._error:
                    raise self._error
        finally:
            if isinstance(self._writing, Coroutine):
                self._writing.close()
            self._writing = self._error = None  # The error's frames refer back to this object.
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
            if response.is_drained:
                data += b"\n\n"  # A last frame may lack its blank line.
            try:
                for frame in self._frames.feed(data):
                    decoder.frame(frame, parts)
                if self._size <= SMALL_BYTES:
                    self._size += len(data)
                else:
                    # Most of a long stream is envelope, which nobody keeps.
                    self._size += len(encode(parts)) if parts else len(data)
                    self._sizes.record(response, self._size)
            finally:
                if parts and (writing := self._write(parts)) is not WRITTEN:
                    self._writing = writing
        except (Exception, asyncio.CancelledError) as error:
            self._error = error
        return bool(self._writing or self._error or decoder.done or response.is_ready)
