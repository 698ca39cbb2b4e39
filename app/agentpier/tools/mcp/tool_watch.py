"""Keeps one connection's list of tools current.

Listing doubles as the health check, because the newer protocol has no `ping`.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import anyio
from mcp import Client, types
from mcp.client.oauth import OAuthError
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import MCPError

from agentpier.core.request import Tool
from agentpier.tools.mcp.elicitation import OpenCalls
from agentpier.tools.mcp.listing import list_tools
from agentpier.tools.mcp.resources import has_resources, resource_tools

CHECK_EVERY_SECONDS = 60.0
ANSWER_SECONDS = 10.0
_RELIST_GAP_SECONDS = 0.25
_SUBSCRIBE_SECONDS = 2.0


class ToolWatch:
    def __init__(
        self,
        server: str,
        calls: OpenCalls,
        on_tools: Callable[[Client, list[Tool]], None],
        on_failure: Callable[[Exception], None],
    ) -> None:
        self.resource_tools: set[str] = set()
        """The names of the tools that the gateway has added for the server's resources."""
        self._server = server
        self._calls = calls
        self._on_tools = on_tools
        self._on_failure = on_failure
        self._has_resources = False
        self._stale = asyncio.Event()

    def look_soon(self) -> None:
        self._stale.set()

    async def follow(self, client: Client) -> None:
        """List the tools now and whenever they may have changed, until a listing fails."""
        async with anyio.create_task_group() as tasks:
            offered = client.server_capabilities.tools
            if client.session.discover_result and offered and offered.list_changed:
                subscribed = asyncio.Event()
                tasks.start_soon(self._listen, client, subscribed)
                with anyio.move_on_after(_SUBSCRIBE_SECONDS):
                    await subscribed.wait()
            try:
                self._stale.clear()
                tools = await self._list(client)
                while True:
                    self._on_tools(client, tools)
                    await asyncio.sleep(_RELIST_GAP_SECONDS)
                    with anyio.move_on_after(CHECK_EVERY_SECONDS):
                        await self._stale.wait()
                    self._stale.clear()
                    tools = await self._relist(client)
            except Exception as error:
                self._on_failure(error)

    async def refresh(self, client: Client) -> None:
        """List the tools at once. A failure is raised, and does not end the connection."""
        async with asyncio.timeout(ANSWER_SECONDS):
            self._on_tools(client, await self._list(client))

    async def on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification) or (
            isinstance(message, types.ResourceListChangedNotification) and not self._has_resources
        ):
            self._stale.set()

    async def _list(self, client: Client) -> list[Tool]:
        tools = await list_tools(client)
        self._has_resources = self._has_resources or await has_resources(client)
        own = {tool.name for tool in tools}
        offered = resource_tools(self._server) if self._has_resources else []
        added = [tool for tool in offered if tool.name not in own]
        self.resource_tools = {tool.name for tool in added}
        return [*tools, *added]

    async def _relist(self, client: Client) -> list[Tool]:
        """A server busy with a blocking tool answers nothing, so earlier calls finish first."""
        listing = asyncio.create_task(self._list(client))
        earlier_calls = asyncio.create_task(self._calls.wait())
        try:
            await asyncio.wait([listing, earlier_calls], return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait([listing], timeout=ANSWER_SECONDS)
            if not listing.done():
                raise TimeoutError(f"it answered nothing for {ANSWER_SECONDS:g} s")
            if listing.exception():
                await earlier_calls
            return listing.result()
        finally:
            earlier_calls.cancel()
            listing.cancel()

    async def _listen(self, client: Client, subscribed: asyncio.Event) -> None:
        """On the newer protocol, a server tells only subscribers of changes."""
        delay = 1.0
        while True:
            with suppress(MCPError, OAuthError, SubscriptionLost):
                async with client.listen(tools_list_changed=True) as changes:
                    subscribed.set()
                    self._stale.set()  # For whatever changed while nobody listened.
                    async for _ in changes:
                        self._stale.set()
                        delay = 1.0
            subscribed.set()
            self._stale.set()
            await asyncio.sleep(delay)
            delay = min(2 * delay, CHECK_EVERY_SECONDS)
