"""A server as a child process.

The SDK's own transport buffers a line of any length, adds variables from `os.environ`, and leaves
grandchildren running when the child itself exits.
"""

import asyncio
import signal
from asyncio.subprocess import SubprocessStreamProtocol
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import anyio
from mcp.shared.message import SessionMessage

from agentpier.config.mcp_server import McpServerConfig
from agentpier.core.processes import signal_group
from agentpier.tools.mcp.messages import Inbox, MessageSender, encode, parse
from agentpier.tools.mcp.transport import MAX_MESSAGE_BYTES, TOO_LARGE, OnLost, Pace

GRACE_SECONDS = 1.5
"""How long a child gets after its stdin closes, and again after SIGTERM."""
_LAST_WORDS_SECONDS = 0.5
_CHUNK_BYTES = 64 * 1024
_KEPT_OUTPUT_BYTES = 16 * 1024
_MESSAGE_MARK = b'"jsonrpc"'


class _Pipes(SubprocessStreamProtocol):
    """Adds `exited`: `Process.wait` also waits for the pipes, which a grandchild can hold open."""

    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader

    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(_CHUNK_BYTES, loop)
        self.exited: asyncio.Future[None] = loop.create_future()
        self.stdin_closed: asyncio.Future[None] = loop.create_future()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        # We report a broken stdin ourselves. Given the error, asyncio would log it as unhandled.
        super().pipe_connection_lost(fd, None if fd == 0 else exc)
        if fd == 0:
            self.stdin_closed.set_result(None)

    def process_exited(self) -> None:
        super().process_exited()
        self.exited.set_result(None)


class StdioTransport:
    may_be_other_kind = False

    def __init__(
        self, config: McpServerConfig, inherited: Mapping[str, str], on_lost: OnLost
    ) -> None:
        self._config = config
        self._variables = {**inherited, **config.env}
        self._on_lost = on_lost
        self._output = b""
        self.broken = False

    @property
    def output(self) -> str:
        return self._output.decode(errors="replace")

    def never_arrived(self, error: Exception) -> bool:
        return False  # A pipe gives no receipt.

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        with anyio.CancelScope(shield=True):
            process, pipes = await self._spawn()
        inbox = Inbox()
        messages = asyncio.create_task(self._read(pipes.stdout, inbox))
        stderr = asyncio.create_task(self._read_stderr(pipes.stderr))

        async def report_exit() -> None:
            ends = [pipes.exited, pipes.stdin_closed, messages]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            self.broken = True
            await asyncio.wait([pipes.exited, messages, stderr], timeout=_LAST_WORDS_SECONDS)
            self._on_lost(_describe_exit(process.get_returncode()))
            await inbox.aclose()

        watcher = asyncio.create_task(report_exit())
        tasks = [messages, stderr, watcher]
        try:
            yield inbox, MessageSender(partial(_write, pipes.stdin))
        finally:
            watcher.cancel()
            await inbox.aclose()
            with anyio.CancelScope(shield=True):
                try:
                    await _stop(process, pipes)
                finally:
                    for task in tasks:
                        task.cancel()
                await asyncio.wait(tasks)

    async def _spawn(self) -> tuple[asyncio.SubprocessTransport, _Pipes]:
        config = self._config
        assert config.command is not None
        try:
            return await asyncio.get_running_loop().subprocess_exec(
                _Pipes,
                config.command,
                *config.args,
                env=self._variables,
                cwd=config.cwd,
                start_new_session=True,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
            )
        except OSError as error:
            if not await asyncio.to_thread(config.cwd.is_dir):
                raise OSError("its `cwd` is not a directory") from error
            program, *rest = config.command.replace("=", " ").split() or [""]
            hint = "; arguments belong in `args`" if rest else ""
            raise OSError(f"`{program}` could not be run ({error.strerror}{hint})") from error

    async def _read(self, stdout: asyncio.StreamReader, inbox: Inbox) -> None:
        pending = bytearray()
        async for chunk in _chunks(stdout, _MESSAGE_MARK):
            pending += chunk
            if len(pending) > MAX_MESSAGE_BYTES:
                self._on_lost(TOO_LARGE)
                return
            if b"\n" not in chunk:
                continue
            lines, _, pending = pending.rpartition(b"\n")
            if _MESSAGE_MARK not in lines:  # Many servers also print banners and logs here.
                continue
            for line in lines.split(b"\n"):
                if _MESSAGE_MARK in line and (message := parse(bytes(line))):
                    await inbox.put(message)

    async def _read_stderr(self, stderr: asyncio.StreamReader) -> None:
        async for chunk in _chunks(stderr):
            self._output = (self._output + chunk)[-_KEPT_OUTPUT_BYTES:]


async def _write(stdin: asyncio.StreamWriter, item: SessionMessage) -> None:
    # Buffered generously, because a cancelled call waits until its notice has been taken.
    if not stdin.is_closing() and stdin.transport.get_write_buffer_size() > MAX_MESSAGE_BYTES:
        with suppress(ConnectionError):
            await stdin.drain()
    if not stdin.is_closing():
        stdin.write(encode(item.message) + b"\n")


async def _chunks(
    stream: asyncio.StreamReader, marker: bytes | None = None
) -> AsyncIterator[bytes]:
    pace = Pace()
    while chunk := await stream.read(_CHUNK_BYTES):
        yield chunk
        await pace.pay_for(chunk, marker)


def _describe_exit(status: int | None) -> str:
    if status is None:
        return "it closed its stdin or stdout"
    return f"it was killed by signal {-status}" if status < 0 else f"it exited with status {status}"


async def _stop(process: asyncio.SubprocessTransport, pipes: _Pipes) -> None:
    """Close stdin, then TERM, then KILL. The group is signalled even if its leader has left."""
    try:
        pipes.stdin.close()
        await asyncio.wait([pipes.exited], timeout=GRACE_SECONDS)
        signal_group(process.get_pid(), signal.SIGTERM)
        with anyio.move_on_after(GRACE_SECONDS):
            # No event tells of a grandchild's end.
            while signal_group(process.get_pid(), 0):  # noqa: ASYNC110
                await asyncio.sleep(0.02)
    finally:
        if signal_group(process.get_pid(), 0):
            signal_group(process.get_pid(), signal.SIGKILL)
        try:
            await asyncio.wait([pipes.exited], timeout=GRACE_SECONDS)
        finally:
            if pipes.stdin.transport.get_write_buffer_size():
                pipes.stdin.transport.abort()
            process.close()
