"""One MCP server as a toolset: it keeps a connection up, and says why when it cannot."""

import asyncio
import contextvars
import importlib
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

from agentpier.config.schema import McpServerConfig
from agentpier.core.errors import ToolsetUnavailable
from agentpier.core.messages import Image, Json, Text
from agentpier.core.request import Tool
from agentpier.tools.mcp.transport import NotRun
from agentpier.tools.toolset import ToolContext, ToolError

if TYPE_CHECKING:
    from agentpier.tools.mcp.connection import Connection

logger = logging.getLogger(__name__)

FIRST_DELAY_SECONDS = 0.5
"""The first wait of the backoff, and the soonest that a request can repeat a failed attempt."""
_LONGEST_DELAY_SECONDS = 30.0
_STABLE_SECONDS = 10.0
_SHORT_WAIT_SECONDS = 2.0
_CLOSED = "the gateway closed the connection"


class McpToolset:
    def __init__(self, name: str, config: McpServerConfig, inherited: Mapping[str, str]) -> None:
        self.name = name
        self.config = config
        self.inherited = inherited
        self._status: Literal["connecting", "ready", "down"] = "connecting"
        self._tools: Sequence[Tool] = ()
        self._error = ""
        self._connection: Connection | None = None
        self._hung_at_start = False
        self._retry_at = 0.0
        self._closed = False
        self._settled = asyncio.Event()
        self._wanted = asyncio.Event()
        # A context of its own, so that it keeps nothing of the request that happened to start it.
        self._task = asyncio.create_task(
            self._stay_connected(), name=f"mcp:{name}", context=contextvars.Context()
        )

    def status(self) -> Json:
        return {
            "status": self._status,
            "transport": "http" if self.config.url else "stdio",
            "tools": len(self._tools) if self._status == "ready" else 0,
            **({"error": self._error} if self._error else {}),
        }

    async def list_tools(self, context: ToolContext | None = None) -> Sequence[Tool]:
        await self._connected()
        return self._tools

    async def call(self, name: str, arguments: Json, context: ToolContext) -> list[Text | Image]:
        try:
            for _ in range(2):
                with suppress(NotRun):
                    connection = await self._connected()
                    return await connection.call(name, arguments, context)
            raise self._unavailable(self._error)
        except ToolsetUnavailable as error:
            raise ToolError(f"The tool did not run. {error.message}") from error

    async def aclose(self) -> None:
        """Returns once no process of the server is left. Cancelling this does not stop that."""
        self._closed = True
        if self._connection is not None:
            self._connection.end(_CLOSED)
        self._settle("down", _CLOSED)
        self._wanted.set()
        await asyncio.shield(self._task)

    async def _connected(self) -> "Connection":
        if self._status == "down" and not self._closed and time.monotonic() >= self._retry_at:
            self._begin_attempt()
            self._wanted.set()
        if self._status == "connecting":
            await self._wait_for_attempt()
        if self._status != "ready" or self._connection is None:
            raise self._unavailable(self._error)
        return self._connection

    async def _wait_for_attempt(self) -> None:
        patience = self.config.startup_timeout
        if self._hung_at_start:  # It will probably hang again, and every request with it.
            patience = min(patience, _SHORT_WAIT_SECONDS)
        try:
            async with asyncio.timeout(patience):
                await self._settled.wait()
        except TimeoutError:
            cause = f"it did not start within {self.config.startup_timeout:g} s"
            if self._connection is not None:
                cause = self._connection.explain(cause)
            raise self._unavailable(self._error if self._hung_at_start else cause) from None

    def _unavailable(self, cause: str) -> ToolsetUnavailable:
        check = (
            "that it is running, and its `url` and `headers`"
            if self.config.url
            else "its `command`, `args`, `env` and `startup_timeout`"
        )
        return ToolsetUnavailable(
            f"The MCP server `{self.name}` is unavailable: {cause}. "
            f"Check {check} under `mcp_servers`; the gateway keeps trying to connect."
        )

    async def _stay_connected(self) -> None:
        try:
            await asyncio.to_thread(importlib.import_module, "agentpier.tools.mcp.connection")
        except ImportError as error:
            self._closed = True
            self._settle("down", f"the `mcp` package could not be loaded ({error})")
        delay = FIRST_DELAY_SECONDS
        while not self._closed:
            self._begin_attempt()
            self._wanted.clear()
            connection = await self._connect(discover=True)
            if connection.quit_on_discovery and not self._closed:
                connection = await self._connect(discover=False)
            if connection.ready_at and time.monotonic() - connection.ready_at > _STABLE_SECONDS:
                delay = FIRST_DELAY_SECONDS
            with suppress(TimeoutError):
                async with asyncio.timeout(delay):
                    await self._wanted.wait()
            delay = min(2 * delay, _LONGEST_DELAY_SECONDS)

    async def _connect(self, *, discover: bool) -> "Connection":
        """Returns when the connection has ended and its child is reaped."""
        from agentpier.tools.mcp.connection import Connection

        self._connection = connection = Connection(
            self.config,
            self.inherited,
            discover=discover,
            on_tools=self._on_tools,
            on_end=self._on_end,
        )
        await connection.run()
        return connection

    def _on_tools(self, tools: list[Tool]) -> None:
        if tuple(tools) != self._tools:
            self._tools = tuple(tools)
        if self._status != "ready":
            logger.info("MCP server %s is ready, with %d tools", self.name, len(tools))
            self._hung_at_start = False
            self._settle("ready", "")

    def _on_end(self, connection: "Connection") -> None:
        if self._closed or connection.quit_on_discovery:
            return
        if connection.failure != self._error:
            logger.warning("MCP server %s is down: %s", self.name, connection.failure)
        self._hung_at_start = connection.timed_out
        self._retry_at = 0 if connection.ready_at else time.monotonic() + FIRST_DELAY_SECONDS
        self._settle("down", connection.failure)

    def _begin_attempt(self) -> None:
        if self._status == "down":
            self._status = "connecting"
            self._settled = asyncio.Event()

    def _settle(self, status: Literal["ready", "down"], error: str) -> None:
        self._status, self._error = status, error
        self._settled.set()
