"""One process or session of an MCP server: it keeps a connection up, or says why it cannot."""

import asyncio
import contextvars
import logging
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from agentpier.config.caller import names_caller
from agentpier.config.mcp_server import McpServerConfig
from agentpier.core.errors import AgentpierError, ToolsetUnavailable
from agentpier.core.messages import Image, Json, Text
from agentpier.core.request import Tool
from agentpier.core.threads import imported
from agentpier.tools.mcp.oauth.access import ServerAccess, SignedOut
from agentpier.tools.mcp.transport import NeedsHandshake, NotRun
from agentpier.tools.tool_list import InstructedTools
from agentpier.tools.toolset import ToolContext, ToolError

if TYPE_CHECKING:
    from agentpier.tools.mcp.connection import McpConnection

logger = logging.getLogger(__name__)

FIRST_DELAY_SECONDS = 0.5
"""The first wait of the backoff, and the soonest that a request can repeat a failed attempt."""
_LONGEST_DELAY_SECONDS = 30.0
_STABLE_SECONDS = 10.0
_SHORT_WAIT_SECONDS = 2.0
_OPTIONAL_WAIT_SECONDS = 10.0
_SIGN_IN_POLL_SECONDS = 3.0
_SIGN_IN_CHANGED = "the sign-in changed"
_ASKS_THE_OLD_WAY = "its questions need the protocol of 2025"
_CLOSED = "the gateway closed the connection"
_IDLE = ("down", "signed_out")

Status = Literal["connecting", "ready", "down", "signed_out"]


@dataclass
class Habits:
    """What one instance has found out about the server, for all of them."""

    needs_handshake: bool = False


class Instance:
    def __init__(
        self,
        name: str,
        config: McpServerConfig,
        inherited: Mapping[str, str],
        *,
        key_name: str,
        access: ServerAccess | None,
        habits: Habits,
        reuse: Callable[[Sequence[Tool]], Sequence[Tool]],
        after: Collection["Instance"] = (),
    ) -> None:
        """It connects in the background, once the instances in `after` have stopped.

        `reuse` swaps a list of tools for an equal one that is already in use, if there is one.
        """
        self.name = name
        self.config = config.for_key(key_name)
        self.access = access
        self.status: Status = "connecting"
        self.tools: Sequence[Tool] = ()
        self.error = ""
        self.down_since: float | None = None
        """It stays while the instance tries again."""
        self._inherited = inherited
        self._habits = habits
        self._reuse = reuse
        self._for_whom = f" for the key `{key_name}`" if config.differs_by_key else ""
        self._has_own_cwd = names_caller(str(config.cwd))
        self._connection: McpConnection | None = None
        self._hung_at_start = False
        self._failed_to_start = False
        self._signed_out: SignedOut | None = None
        self._first_failure = ""
        self._attempt_began = time.monotonic()
        self._retry_at = 0.0
        self._closed = False
        self._settled = asyncio.Event()
        self._wanted = asyncio.Event()
        # A context of its own, so that it keeps nothing of the request that happened to start it.
        self.task: asyncio.Task[None] = asyncio.create_task(
            self._stay_connected([earlier.task for earlier in after]),
            name=f"mcp:{name}",
            context=contextvars.Context(),
        )
        """Done once it is closed and no process of it is left."""

    async def list_tools(self) -> Sequence[Tool]:
        await self._connected()
        return self.tools

    async def call(self, name: str, arguments: Json, context: ToolContext) -> list[Text | Image]:
        for _ in range(2):
            with suppress(NotRun):
                connection = await self._connected()
                try:
                    return await connection.call(name, arguments, context)
                except NeedsHandshake:
                    self._go_back_to_handshake(connection, name)
        raise self._unavailable(self.error)

    def _go_back_to_handshake(self, connection: "McpConnection", name: str) -> None:
        """Returns only if the tool may be run again from its start."""
        self._habits.needs_handshake = True
        connection.end(_ASKS_THE_OLD_WAY)
        if not any(tool.name == name and tool.annotations.is_repeatable for tool in self.tools):
            raise ToolError(
                "The tool stopped at a question for the user, which its server could not send. "
                "The server has been connected anew, so that it can. Call the tool again, unless "
                "what it does before it asks must not be done twice."
            ) from None

    async def follow_sign_in(self) -> None:
        """A session must not outlive its sign-in, which any replica may have ended or replaced."""
        connection, was_settled = self._connection, self.status != "connecting"
        if not (self.access and connection and was_settled):
            return
        sign_in, earlier = await self.access.sign_in(), connection.signed_in_at
        if (sign_in and sign_in.signed_in_at) == earlier:
            return
        only_adds_scopes = sign_in and earlier and sign_in.began_at <= earlier
        if sign_in and only_adds_scopes and await connection.takes_new_token():
            connection.signed_in_at = sign_in.signed_in_at
        elif connection is self._connection:
            connection.end(_SIGN_IN_CHANGED)
            self._retry_at, self._failed_to_start = 0, False

    def check(self) -> None:
        """Have it look at its server now, rather than when it next would."""
        if self.status == "ready" and self._connection:
            self._connection.check()
        elif self.status == "down":
            self._wanted.set()

    def close(self) -> None:
        self._closed = True
        if self._connection is not None:
            self._connection.end(_CLOSED)
        self._settle("down", _CLOSED)
        self._wanted.set()

    async def _connected(self) -> "McpConnection":
        if self.status in _IDLE and not self._closed and time.monotonic() >= self._retry_at:
            self._begin_attempt()
            self._wanted.set()
        if self.status == "connecting":
            await self._wait_for_attempt()
        if self.status == "signed_out" and self._signed_out:
            raise self._signed_out.again()
        if self.status != "ready" or self._connection is None:
            raise self._unavailable(self.error)
        return self._connection

    async def _wait_for_attempt(self) -> None:
        patience = self.config.startup_timeout
        if self._hung_at_start:  # It will probably hang again, and every request with it.
            patience = min(patience, _SHORT_WAIT_SECONDS)
        if self.config.optional:
            patience = self._optional_patience() - (time.monotonic() - self._attempt_began)
        try:
            async with asyncio.timeout(patience):
                await self._settled.wait()
        except TimeoutError:
            cause = f"it did not start within {self.config.startup_timeout:g} s"
            if self.config.optional:
                cause = self.error or "it is still starting"
            if self._connection is not None:
                cause = self._connection.explain(cause)
            raise self._unavailable(self.error if self._hung_at_start else cause) from None

    def _optional_patience(self) -> float:
        """A profile that can do without the server is not held up by it for long."""
        if self._failed_to_start:
            return FIRST_DELAY_SECONDS
        is_given = "startup_timeout" in self.config.model_fields_set
        return self.config.startup_timeout if is_given else _OPTIONAL_WAIT_SECONDS

    def _unavailable(self, cause: str) -> ToolsetUnavailable:
        check = (
            "that it is running, and its `url` and `headers`"
            if self.config.url
            else "its `command`, `args`, `env` and `startup_timeout`"
        )
        return ToolsetUnavailable(
            f"The MCP server `{self.name}` is unavailable{self._for_whom}: {cause}. "
            f"Check {check} under `mcp_servers`; the gateway keeps trying to connect."
        )

    async def _stay_connected(self, earlier: list[asyncio.Task[None]]) -> None:
        if earlier:
            await asyncio.wait(earlier)
        try:
            await imported("agentpier.tools.mcp.connection")
        except ImportError as error:
            self._closed = True
            self._settle("down", f"the `mcp` package could not be loaded ({error})")
        delay = FIRST_DELAY_SECONDS
        await self._make_cwd()
        while not self._closed:
            self._begin_attempt()
            self._wanted.clear()
            connection = await self._connect_somehow()
            if connection.ready_at and time.monotonic() - connection.ready_at > _STABLE_SECONDS:
                delay = FIRST_DELAY_SECONDS
            with suppress(TimeoutError):
                async with asyncio.timeout(delay):
                    await self._wanted.wait()
            while connection.signed_out and not await self._is_worth_trying(connection):
                pass
            delay = min(2 * delay, _LONGEST_DELAY_SECONDS)
            await self._make_cwd()

    async def _is_worth_trying(self, refused: "McpConnection") -> bool:
        """Waits a while. A server that wants a sign-in is left alone until there may be one."""
        assert self.access
        with suppress(TimeoutError):
            async with asyncio.timeout(_SIGN_IN_POLL_SECONDS):
                return await self._wanted.wait()
        with suppress(AgentpierError):
            return await self.access.signed_in_at() != refused.signed_in_at
        return False

    async def _make_cwd(self) -> None:
        if self._has_own_cwd and not self._closed:
            with suppress(OSError, ValueError):  # Starting the server then fails, and says why.
                await asyncio.to_thread(self.config.cwd.mkdir, parents=True, exist_ok=True)

    async def _connect_somehow(self) -> "McpConnection":
        """`type` only says which transport over HTTP comes first, since it is often wrong."""
        uses_sse = self.config.type == "sse"
        self._first_failure = ""
        discover = not self._habits.needs_handshake
        connection = await self._connect(discover=discover, uses_sse=uses_sse)
        if self._has_second_way(connection) and not self._closed:
            self._first_failure = connection.failure
            uses_sse = connection.may_be_other_kind and not uses_sse
            discover &= not connection.quit_on_discovery
            connection = await self._connect(discover=discover, uses_sse=uses_sse)
        return connection

    def _has_second_way(self, connection: "McpConnection") -> bool:
        is_first = not self._first_failure
        return is_first and (connection.quit_on_discovery or connection.may_be_other_kind)

    async def _connect(self, *, discover: bool, uses_sse: bool) -> "McpConnection":
        """Returns when the connection has ended and its child is reaped."""
        from agentpier.tools.mcp.connection import McpConnection

        self._connection = connection = McpConnection(
            self.name,
            self.config,
            self._inherited,
            self.access,
            discover=discover,
            uses_sse=uses_sse,
            on_tools=self._on_tools,
            on_end=self._on_end,
        )
        await connection.run()
        return connection

    def _on_tools(self, tools: list[Tool], instructions: str) -> None:
        tools = [tool for tool in tools if tool.name not in self.config.disabled_tools]
        self.tools = self._reuse(InstructedTools(tuple(tools), instructions.strip()))
        if self.status != "ready":
            logger.info("MCP server %s is ready, with %d tools", self.name, len(tools))
            self._hung_at_start = self._failed_to_start = False
            self._settle("ready", "")

    def _on_end(self, connection: "McpConnection") -> None:
        if self._closed or self._has_second_way(connection):
            return
        # If neither transport fits, the one that was expected says best what is wrong.
        failure = (connection.may_be_other_kind and self._first_failure) or connection.failure
        self._signed_out = connection.signed_out
        is_news = failure not in (self.error, _SIGN_IN_CHANGED, _ASKS_THE_OLD_WAY)
        if is_news and not self._signed_out:
            logger.warning("MCP server %s is down: %s", self.name, failure)
        self._hung_at_start = connection.timed_out
        self._failed_to_start = not (connection.ready_at or self._signed_out)
        self._retry_at = 0 if connection.ready_at else time.monotonic() + FIRST_DELAY_SECONDS
        if self._signed_out and not connection.ready_at:  # A new sign-in cuts this short.
            self._retry_at = time.monotonic() + _LONGEST_DELAY_SECONDS
        self._settle("signed_out" if self._signed_out else "down", failure)

    def _begin_attempt(self) -> None:
        if self.status in _IDLE:
            self.status = "connecting"
            self._attempt_began = time.monotonic()
            self._settled = asyncio.Event()

    def _settle(self, status: Status, error: str) -> None:
        self.status, self.error = status, error
        is_down = status == "down" and error != _SIGN_IN_CHANGED
        self.down_since = (self.down_since or time.time()) if is_down else None
        self._settled.set()
