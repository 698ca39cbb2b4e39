"""Starts a program on one core, and reads what it and its children have used."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

ROOT = Path(__file__).parents[1]
LOOPBACK = "127.0.0.1"
PORT_FILE = "port"

_CORES = sorted(os.sched_getaffinity(0))
LOAD_CORE, GATEWAY_CORE = _CORES[0], _CORES[-1]

_START_SECONDS = 120
_QUIET_SECONDS = 0.3
_QUIET_SHARE = 0.01
_QUIET_TRIES = 10


class BenchmarkError(Exception):
    """A program did not start or an answer was wrong, so there is no figure."""


def clean_environment(home: Path) -> dict[str, str]:
    """Variables for a child, with none of this machine's keys, logins or proxies."""
    return {
        "PATH": os.defpath,
        "HOME": str(home),
        "AP_DISCOVER_OLLAMA": "false",
        "AP_DISCOVER_CLAUDE_LOGIN": "false",
    }


def pinned(command: Sequence[object], core: int) -> list[str]:
    return ["taskset", "--cpu-list", str(core), *map(str, command)]


class Process:
    """A server that is listening on `port` once entered. What it prints goes to `log`.

    With a `port` of 0 the server chooses one, and writes it to the file `PORT_FILE`.
    """

    def __init__(
        self,
        command: Sequence[object],
        directory: Path,
        port: int,
        *,
        core: int,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self.directory = directory
        self.port = port
        self.log = directory / "output.log"
        self.environment = {**clean_environment(directory), **(variables or {})}
        self._command = pinned(command, core)

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"

    def __enter__(self) -> Self:
        self.directory.mkdir(parents=True, exist_ok=True)
        self.started = time.monotonic()
        with self.log.open("wb") as log:
            self._child = subprocess.Popen(
                self._command,
                cwd=self.directory,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.pid = self._child.pid
        try:
            self._wait_for_port()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._child.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(5)
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self._child.wait()

    def family(self) -> list[int]:
        """The ids of this process and its descendants."""
        children: dict[int, list[int]] = {}
        for pid, parent in _parents():
            children.setdefault(parent, []).append(pid)
        family = [self.pid]
        for pid in family:
            family += children.get(pid, [])
        return family

    def cpu_seconds(self) -> float:
        """User and kernel time of the living family, with threads that have already ended."""
        return sum(map(_cpu_seconds, self.family()))

    def settled_cpu_seconds(self) -> float:
        """`cpu_seconds` once the work that was put off, such as batched writes, is done."""
        used = self.cpu_seconds()
        for _ in range(_QUIET_TRIES):
            time.sleep(_QUIET_SECONDS)
            before, used = used, self.cpu_seconds()
            if used - before < _QUIET_SECONDS * _QUIET_SHARE:
                break
        return used

    def memory_bytes(self) -> int:
        """The family's resident memory."""
        pages = (Path(f"/proc/{pid}/statm").read_text().split()[1] for pid in self.family())
        return sum(map(int, pages)) * os.sysconf("SC_PAGE_SIZE")

    def _wait_for_port(self) -> None:
        while self._child.poll() is None and time.monotonic() - self.started < _START_SECONDS:
            with suppress(ConnectionError, FileNotFoundError, ValueError):
                self.port = self.port or int((self.directory / PORT_FILE).read_text())
                socket.create_connection((LOOPBACK, self.port)).close()
                return
            time.sleep(0.005)
        last_words = self.log.read_text(errors="replace")[-1000:]
        raise BenchmarkError(f"{self.directory.name} did not start:\n{last_words}")


def _parents() -> Iterator[tuple[int, int]]:
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            yield int(stat.parent.name), int(stat.read_bytes().rpartition(b")")[2].split()[1])


def _cpu_seconds(pid: int) -> float:
    # The id that clock_getcpuclockid(3) gives. It counts nanoseconds; /proc counts 10 ms ticks.
    return time.clock_gettime(~pid << 3 | 2)
