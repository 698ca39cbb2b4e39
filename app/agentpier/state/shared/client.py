"""Connections to Valkey that fail fast while it is away, and come back by themselves."""

import asyncio
import logging
import re
import secrets
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from valkey.asyncio import ConnectionPool
from valkey.asyncio.connection import AbstractConnection
from valkey.exceptions import ReadOnlyError, ResponseError, ValkeyError

from agentpier.core.errors import ConfigError, StateUnavailable

log = logging.getLogger(__name__)

PREFIX = "agentpier:"
TIMEOUT = 3.0
HEARTBEAT = 1.0
_REDIAL = 0.25

Connection = AbstractConnection
Argument = str | bytes | int | float

_PRELUDE = f"""
local prefix = '{PREFIX}'
local call = redis.call
local function int(number) return string.format('%.0f', number) end
local function micros() local time = call('TIME') return time[1] * 1e6 + time[2] end
"""
"""What every script may use. Time is the server's, since the replicas' clocks may differ."""

_GREET = """
call('SET', prefix .. 'deployment', ARGV[1], 'NX')
return call('GET', prefix .. 'deployment')
"""


class Address:
    def __init__(self, url: str) -> None:
        try:
            self._pool = ConnectionPool.from_url(url, socket_timeout=TIMEOUT)
            self.database = self.connection().db
            # The library takes any other path for database 0, where another deployment may be.
            parts = urlsplit(url)
            if parts.scheme != "unix" and not re.fullmatch(r"/?\d*/?", parts.path):
                raise ValueError
        except (ValueError, TypeError, ValkeyError):
            # The library's message may quote the URL, and so its password.
            raise ConfigError(
                "AP_VALKEY_URL is not valid. Write it as valkey://[:password@]host:6379/0 "
                "(valkeys:// for TLS; redis:// and rediss:// work too)."
            ) from None

    def connection(self) -> Connection:
        connection: Connection = self._pool.make_connection()  # type: ignore[no-untyped-call]
        return connection


class Line:
    """Runs `session` on a connection of its own, and on a new one whenever that fails."""

    def __init__(
        self,
        address: Address,
        session: Callable[[Connection], Awaitable[None]],
        on_loss: Callable[[], None] = lambda: None,
    ) -> None:
        self.problem: str | None = "Valkey is not connected."
        self.tried = asyncio.Event()
        self._on_loss = on_loss
        self._task = asyncio.create_task(self._keep(address, session))

    def ready(self) -> None:
        """The session calls this once it is set up."""
        self.problem = None
        self.tried.set()

    def check(self) -> None:
        if self.problem:
            raise StateUnavailable(self.problem, retry_after=1)

    async def aclose(self) -> None:
        # Python 3.11's `wait_for`, which the client uses, can swallow a cancellation.
        while self._task.cancel():
            await asyncio.wait([self._task], timeout=_REDIAL)
        self._lose("The connection to Valkey is closed.")

    async def _keep(
        self, address: Address, session: Callable[[Connection], Awaitable[None]]
    ) -> None:
        while True:
            connection = address.connection()
            try:
                await connection.connect()  # type: ignore[no-untyped-call]
                await session(connection)
            except Exception as error:
                if not isinstance(error, (ValkeyError, OSError)):
                    log.exception("A connection to Valkey failed.")
                self._lose(
                    f"Valkey (AP_VALKEY_URL) is unavailable: {str(error).rstrip('.')}. "
                    "The gateway keeps reconnecting; try again shortly."
                )
            finally:
                await connection.disconnect(nowait=True)
            await asyncio.sleep(_REDIAL)

    def _lose(self, problem: str) -> None:
        self.problem = problem
        self.tried.set()
        self._on_loss()


async def exchange(connection: Connection, *command: Argument) -> Any:
    await connection.send_command(*command)
    return await connection.read_response()


class Client:
    """Commands, sent in order over one connection; those that arrive together share a round trip.

    Unlike a pool, this keeps a release behind its hold, and loses no connection to a cancelled run.
    """

    def __init__(self, address: Address) -> None:
        self.deployment_id = secrets.token_hex(8)
        self._queue: list[tuple[Argument, ...]] = []
        self._replies: deque[asyncio.Future[Any]] = deque()
        self._has_work = asyncio.Event()
        self._refusal: str | None = None
        self.on_return: Callable[[], None] = lambda: None
        """Called when Valkey answers after a failure, before any command is sent."""
        self.line = Line(address, self._serve, self._fail_all)

    @property
    def problem(self) -> str | None:
        return self.line.problem or self._refusal

    async def call(self, *command: Argument) -> Any:
        if self.line.problem:
            await self.line.tried.wait()  # The first attempt to connect may still succeed.
            self.line.check()
        self._queue.append(command)
        self._replies.append(reply := asyncio.get_running_loop().create_future())
        self._has_work.set()
        answer = await reply
        if isinstance(answer, StateUnavailable):
            raise answer
        return answer

    async def run(self, script: str, *arguments: Argument) -> Any:
        """Scripts go whole: they are short, and a restarted server has forgotten their hashes."""
        return await self.call("EVAL", _PRELUDE + script, 0, *arguments)

    async def _serve(self, connection: Connection) -> None:
        loop = asyncio.get_running_loop()
        while True:
            await self._greet(connection)
            if self.line.problem and self.line.tried.is_set():
                self.on_return()
            self.line.ready()
            beat = loop.call_later(HEARTBEAT, self._has_work.set)
            try:
                while loop.time() < beat.when() - 0.01:
                    await self._has_work.wait()
                    await self._send_queued(connection)
            finally:
                beat.cancel()

    async def _greet(self, connection: Connection) -> None:
        """Agree on an id. As a write, this also finds a server that is full or was demoted."""
        await connection.send_command("EVAL", _PRELUDE + _GREET, 0, self.deployment_id)
        answer = await _read(connection)
        if isinstance(answer, StateUnavailable):
            self._refusal = answer.message
        else:
            self._refusal, self.deployment_id = None, answer.decode()

    async def _send_queued(self, connection: Connection) -> None:
        self._has_work.clear()
        batch, self._queue = self._queue, []
        if batch:
            await connection.send_packed_command(connection.pack_commands(batch))
        for _ in batch:
            self._answer(await _read(connection))

    def _answer(self, answer: object) -> None:
        with suppress(asyncio.InvalidStateError):  # Its caller was cancelled.
            self._replies.popleft().set_result(answer)

    def _fail_all(self) -> None:
        self._queue.clear()
        while self._replies:
            self._answer(StateUnavailable(self.line.problem or "", retry_after=1))


async def _read(connection: Connection) -> Any:
    try:
        return await connection.read_response()
    except ReadOnlyError:
        raise  # After a failover, a new connection finds the new primary.
    except ResponseError as error:
        cause = str(error).partition(" script: ")[0].rstrip(".")
        return StateUnavailable(f"Valkey (AP_VALKEY_URL) refused a command: {cause}.")
