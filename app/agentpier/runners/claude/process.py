"""The Claude Code process, as a transport for the SDK.

The SDK's own transport hands the child all of our environment, starts no process group, and
gives a cancelled child five seconds.
"""

import asyncio
import os
import signal
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE

import msgspec
import psutil
from claude_agent_sdk import Transport

from agentpier.core.errors import UpstreamError
from agentpier.core.messages import Json
from agentpier.core.processes import signal_group
from agentpier.runners.claude.launch import Command

_EXIT_SECONDS = 5
_LONGEST_LINE = 2**27
_LAST_WORDS = 500


class Process(Transport):
    def __init__(self, command: Command, scratch: Path) -> None:
        self._command = command
        self._errors = scratch / "stderr"
        self._child: asyncio.subprocess.Process | None = None
        self._is_stopped = False

    async def connect(self) -> None:
        command = self._command
        variables = dict(command.variables)
        # The credential goes through a pipe, since Claude Code's shells inherit its variables.
        secret, feed = os.pipe()
        errors = os.open(self._errors, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            with os.fdopen(feed, "w") as pipe:
                if command.secret:
                    variable, value = command.secret
                    variables[variable] = str(secret)
                    pipe.write(value)
            self._child = await asyncio.create_subprocess_exec(
                *command.arguments,
                env=variables,
                cwd=command.directory,
                stdin=PIPE,
                stdout=PIPE,
                stderr=errors,
                pass_fds=[secret],
                start_new_session=True,
                limit=_LONGEST_LINE,
            )
        except OSError as error:
            raise _failed(f"could not be started: {error.strerror}") from error
        finally:
            os.close(secret)
            os.close(errors)

    def is_ready(self) -> bool:
        return self._child is not None and not self._is_stopped

    async def write(self, data: str) -> None:
        if self._child and self._child.stdin and not self._child.stdin.is_closing():
            self._child.stdin.write(data.encode())
            with suppress(ConnectionError):  # The reader reports a child that has gone.
                await self._child.stdin.drain()

    async def end_input(self) -> None:
        """Input stays open to the end: the answers of hooks travel on it."""

    async def read_messages(self) -> AsyncIterator[Json]:
        child = self._child
        assert child and child.stdout
        async for line in child.stdout:
            if line.startswith(b"{") and line.endswith(b"\n"):
                yield msgspec.json.decode(line)
        if not self._is_stopped:
            status = await child.wait()
            said = await asyncio.to_thread(self._errors.read_text, errors="replace")
            raise _failed(f"ended with status {status}. {said[-_LAST_WORDS:]}".strip())

    def stop(self) -> None:
        """Freeze it. Asked to end, it would drop the hook that holds it and call the model."""
        if self._child and not self._is_stopped:
            self._is_stopped = True
            signal_group(self._child.pid, signal.SIGSTOP)

    async def close(self) -> None:
        self.stop()
        if (child := self._child) is None:
            return
        assert child.stdin and child.stdout
        self._child = None
        try:
            if child.returncode is None:
                await asyncio.to_thread(_kill_descendants, child.pid)
        finally:
            signal_group(child.pid, signal.SIGKILL)
            # Its exit is reported only once both pipes have closed.
            if not child.stdin.is_closing():
                child.stdin.transport.abort()
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(child.stdout.read(), child.wait()), _EXIT_SECONDS)
        with suppress(ConnectionError):  # Or asyncio would log a broken pipe as unhandled.
            await child.stdin.wait_closed()


def _kill_descendants(parent: int) -> None:
    """Claude Code starts each shell in a process group of its own."""
    with suppress(psutil.Error):
        for process in psutil.Process(parent).children(recursive=True):
            with suppress(ProcessLookupError):
                signal_group(os.getpgid(process.pid), signal.SIGKILL)


def _failed(what: str) -> UpstreamError:
    return UpstreamError(f"Claude Code {what}", code="claude_code_failed")
