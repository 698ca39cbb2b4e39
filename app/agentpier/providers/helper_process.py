"""The process in which litellm runs when the gateway is a part of someone else's program.

litellm is set up through variables and globals, and changes logging and warnings as it loads. A
host program must feel none of that, and its own litellm's callbacks must not get our prompts. A
second copy in one process is not possible, because litellm's parts in Rust keep state too.
"""

import asyncio
import os
import pickle
import socket
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from agentpier.core.threads import LARGE_BYTES, in_thread_if

_MAIN = "agentpier.providers.litellm.helper"
_LENGTH_BYTES = 8


class Channel:
    """Carries one call between our own two processes. Closing it cancels the call."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def over(cls, end: socket.socket) -> "Channel":
        return cls(*await asyncio.open_unix_connection(sock=end))

    async def send(self, message: object, *, is_large: bool = False) -> None:
        data = await in_thread_if(is_large, pickle.dumps, message)
        self._writer.writelines([len(data).to_bytes(_LENGTH_BYTES), data])
        await self._writer.drain()

    async def receive(self) -> Any:
        """Raises `EOFError` or `ConnectionError` once the other side has gone."""
        length = int.from_bytes(await self._reader.readexactly(_LENGTH_BYTES))
        data = await self._reader.readexactly(length)
        return await in_thread_if(length > LARGE_BYTES, pickle.loads, data)

    def close(self) -> None:
        self._writer.transport.abort()


class HelperProcess:
    """The process starts at first use, and again if it has died. It outlasts any one event loop."""

    def __init__(self) -> None:
        self._control: socket.socket | None = None
        self._stop: weakref.finalize[Any, Any] | None = None
        self._lock = threading.Lock()

    async def open(self) -> Channel:
        own, other = socket.socketpair()
        try:
            with other:
                await asyncio.to_thread(self._hand_over, other)
            return await Channel.over(own)
        except BaseException:
            own.close()
            raise

    async def aclose(self) -> None:
        if self._stop and self._stop.alive:
            await asyncio.to_thread(self._stop)

    def _hand_over(self, end: socket.socket) -> None:
        with self._lock:
            with suppress(OSError):
                if self._control:
                    socket.send_fds(self._control, [b"+"], [end.fileno()])
                    return
            socket.send_fds(self._start(), [b"+"], [end.fileno()])

    def _start(self) -> socket.socket:
        if self._stop:
            self._stop()
        self._control, other = socket.socketpair()
        # It finds its modules where we do, less the folder that Python was started in.
        path = os.pathsep.join([*filter(None, sys.path[1:]), str(Path(__file__).parents[2])])
        with other:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", _MAIN, str(other.fileno())],
                env=os.environ | {"PYTHONPATH": path},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[other.fileno()],
                start_new_session=True,  # Ctrl-C is for the host program to handle.
            )
        self._stop = weakref.finalize(self, _end, process, self._control, os.getpid())
        return self._control


def _end(process: subprocess.Popen[bytes], control: socket.socket, owner: int) -> None:
    control.close()
    if os.getpid() == owner:  # A forked child that ends must leave its parent's helper alone.
        process.kill()
        process.wait()
