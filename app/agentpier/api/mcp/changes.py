"""The stream on which a client hears that its tools have changed."""

import asyncio
import hashlib
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from agentpier.api.call import Call
from agentpier.api.viewer import Viewer
from agentpier.core.errors import AgentpierError, RateLimited, Unavailable
from agentpier.core.messages import Json
from agentpier.core.per_loop import per_loop
from agentpier.core.request import Tool
from agentpier.formats.codec import encode
from agentpier.formats.framing import PING, sse
from agentpier.formats.mcp.messages import META, RpcRequest, notification
from agentpier.runs.mcp_tools import allowed_plan, list_tools
from agentpier.tools.toolset import ToolContext

MAX_STREAMS = 1000
"""How many streams one key may have open on one replica."""
LOOK_SECONDS = 1.0
RETRY_SECONDS = 10.0


def fingerprint(tools: list[Tool] | None) -> str:
    """The same on every replica for the same tools. None stands for a list that cannot be had."""
    return hashlib.sha256(encode(tools)).hexdigest()[:16]


class Changes(Viewer):
    """Each replica watches the tools for itself, so any of them can serve this stream."""

    def __init__(self, call: Call, profile: str) -> None:
        super().__init__(call)
        self.run.request.model = profile
        self._sources: Sequence[object] = ()
        self._fingerprint = ""

    async def follow(self, known: str | None) -> None:
        """For a GET. `known` is the fingerprint of the tools that the client began with."""
        await self._stream(PING, {}, known)

    async def subscribe(self, request: RpcRequest) -> None:
        asked = request.params.get("notifications")
        is_wanted = type(asked) is dict and asked.get("toolsListChanged") is True
        meta = {"_meta": {f"{META}subscriptionId": request.id}}
        agreed = {"notifications": {"toolsListChanged": True} if is_wanted else {}, **meta}
        opening = sse(notification("subscriptions/acknowledged", agreed), "message")
        await self._stream(opening, meta if is_wanted else None, None)

    async def _stream(self, opening: bytes, params: Json | None, known: str | None) -> None:
        """With no `params` for its notifications, the stream stays open but says nothing."""
        call, key = self._call, self._call.caller.name
        streams: Counter[str] = per_loop((call.engine, "mcp streams"), Counter)
        if call.engine.is_draining:
            message = "The server is shutting down. Try again shortly."
            raise Unavailable(message, code="server_overloaded", retry_after=1)
        if streams[key] >= MAX_STREAMS:
            message = f"The key `{key}` already listens on {MAX_STREAMS} streams. Close some."
            raise RateLimited(message, retry_after=1)
        streams[key] += 1
        gone = asyncio.create_task(self._disconnect())
        try:
            await self._look()
            known = known or self._fingerprint
            await self._send(opening)
            # The stream just ends when the key, its right or the profile does. The client's next
            # request is told why.
            with suppress(AgentpierError):
                while not (gone.done() or call.engine.is_draining):
                    await self._look()
                    if params is not None and known != self._fingerprint:
                        known = self._fingerprint
                        await self._send(sse(notification("tools/list_changed", params), "message"))
                    elif time.monotonic() - self._last_sent >= call.settings.ping_interval:
                        await self._send(PING)
                    await asyncio.wait([gone], timeout=LOOK_SECONDS)
            await self._send(b"", is_last=True)
        finally:
            gone.cancel()
            streams[key] -= 1

    async def _look(self) -> None:
        """Listing can start an MCP server, so it waits until something may have changed."""
        call, run, runtime = self._call, self.run, self._call.engine.runtime
        run.caller = runtime.keys.identify(call.key_digest)
        await allowed_plan(runtime, run)
        hints = run.request.hints
        context = ToolContext(run.id, run.caller, hints.conversation_id, user=hints.user)
        known = [server.known_tools(context) for server in runtime.mcp_servers.values()]
        # A server that waits for a sign-in learns of one only when it is next asked.
        period = time.monotonic() // RETRY_SECONDS if None in known else None
        if (sources := [runtime, period, *known]) != self._sources:
            self._sources = sources
            try:
                self._fingerprint = fingerprint((await list_tools(call.engine, run)).tools)
            except AgentpierError:
                self._fingerprint = fingerprint(None)

    async def _disconnect(self) -> None:
        while (await self._call.receive())["type"] != "http.disconnect":
            pass
