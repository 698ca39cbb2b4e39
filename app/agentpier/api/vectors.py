"""Embeddings, where a request of a few kilobytes can ask for an answer of 130 MB."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from agentpier.api.call import Call
from agentpier.core.parts import Embeddings
from agentpier.core.threads import LARGE_BYTES, in_thread_if

_NUMBERS = 3072
"""The length of the largest usual models' vectors. Only the answer tells the true length."""
_PACKED_BYTES = 4
_JSON_BYTES = 24
_BATCH = 512
"""No more inputs than this go to a provider at a time."""
_FEW_INPUTS = 8
_VECTORS_PER_PIECE = 16


class Vectors:
    """Room is taken before the provider is paid. Use it as a context manager."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._expected = 0

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        if self._expected:
            self._call.workload.expecting[self._call.caller.name] -= 1

    async def expect(self, inputs: int) -> None:
        """Wait for room behind the key's other embeddings, and take it or be refused."""
        if inputs <= _FEW_INPUTS:
            return
        call, key = self._call, self._call.caller.name
        size = _NUMBERS * (inputs * _PACKED_BYTES + min(inputs, _BATCH) * _JSON_BYTES)
        with suppress(TimeoutError):
            async with asyncio.timeout(call.settings.body_timeout):
                await call.workload.wait_for_room(key, size, call.settings.max_in_flight_mb)
        call.hold(call.held + size)
        call.workload.expecting[key] += 1
        self._expected = size

    async def send(self, result: Embeddings, json: Iterator[bytes]) -> None:
        """A large answer is encoded only as fast as the client reads it."""
        call = self._call
        if (size := sum(map(len, result.vectors))) <= LARGE_BYTES:
            await call.respond(b"".join(json))
            return
        piece_size = len(result.vectors[0]) // _PACKED_BYTES * _JSON_BYTES * _VECTORS_PER_PIECE
        call.hold(call.held - self._expected + size + 3 * piece_size)
        headers = [(b"content-type", b"application/json"), *call.run_headers()]
        await call.send({"type": "http.response.start", "status": 200, "headers": headers})
        while piece := await in_thread_if(True, b"".join, islice(json, _VECTORS_PER_PIECE)):
            await call.send({"type": "http.response.body", "body": piece, "more_body": True})
        await call.send({"type": "http.response.body", "body": b""})
