"""A real Valkey (or Redis) server on loopback, which a test can stop, freeze and start again."""

import asyncio
import signal
import subprocess
from contextlib import suppress

import pytest
from valkey.asyncio import Valkey
from valkey.exceptions import ConnectionError

from benchmarks.ports import free_port
from tests.support.outside import clean_environment, program


class ValkeyServer:
    """With `persist`, it keeps its data through a restart."""

    def __init__(self, directory, *options, persist=False, names=("valkey-server", "redis-server")):
        directory.mkdir(exist_ok=True)
        self.port = free_port()
        self.url = f"valkey://127.0.0.1:{self.port}/0"
        self._directory = directory
        self._command = [
            *(program(*names), "--bind", "127.0.0.1", "--port", str(self.port)),
            *("--dir", str(directory), "--save", "", "--appendonly", "yes" if persist else "no"),
            *options,
        ]
        self._process = None

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *_):
        self.kill()

    async def start(self):
        self._process = subprocess.Popen(
            self._command, env=clean_environment(self._directory), stdout=subprocess.DEVNULL
        )
        while self._process.poll() is None:
            with suppress(ConnectionError):
                return await self.call("PING")
            await asyncio.sleep(0.01)
        raise RuntimeError(f"{self._command[0]} exited with {self._process.returncode}")

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def freeze(self):
        """Connections stay open, and nothing is answered."""
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    async def call(self, *command):
        async with Valkey.from_url(self.url) as client:
            return await client.execute_command(*command)


@pytest.fixture
async def valkey(tmp_path):
    async with ValkeyServer(tmp_path / "valkey") as server:
        yield server
