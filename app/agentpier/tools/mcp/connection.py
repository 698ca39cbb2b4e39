"""The life of one connection: handshake, the list of tools, calls, and the reason it ended."""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.metadata import version

import anyio
import msgspec
from mcp import Client, types
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError
from pydantic_core import from_json, to_json

from agentpier.config.schema import McpServerConfig
from agentpier.core.annotations import Annotations
from agentpier.core.messages import Image, Json, Text
from agentpier.core.request import Tool
from agentpier.tools.mcp.content import blocks_of
from agentpier.tools.mcp.http import HttpTransport
from agentpier.tools.mcp.listing import mend_listing
from agentpier.tools.mcp.secrets import Mask
from agentpier.tools.mcp.stdio import StdioTransport
from agentpier.tools.mcp.transport import MAX_MESSAGE_BYTES, McpTransport, NotRun
from agentpier.tools.toolset import ToolContext, ToolError

CHECK_EVERY_SECONDS = 60.0
ANSWER_SECONDS = 10.0
_RELIST_GAP_SECONDS = 0.25
_SUBSCRIBE_SECONDS = 2.0
_DRAIN_SECONDS = 2.0
_MAX_PAGES = 1000
_PROGRESS_BURST, _PROGRESS_PER_SECOND = 50, 10
_SHOWN_CHARS = 500
_IDENTITY = types.Implementation(name="agentpier", version=version("agentpier"))


class McpConnection:
    """`run` owns the SDK's client, which must be entered and left by one task."""

    def __init__(
        self,
        config: McpServerConfig,
        inherited: Mapping[str, str],
        *,
        discover: bool,
        on_tools: Callable[[list[Tool]], None],
        on_end: Callable[["McpConnection"], None],
    ) -> None:
        self._config = config
        self._discover = discover
        self._on_tools = on_tools
        self._on_end = on_end
        self._mask = Mask(config, inherited)
        self._transport: McpTransport = (
            HttpTransport(config) if config.url else StdioTransport(config, inherited, self.end)
        )
        self._client: Client | None = None
        self._scope = anyio.CancelScope()
        self._calls: set[asyncio.Future[None]] = set()
        self._stale = asyncio.Event()
        self._ended = asyncio.Event()
        self.ready_at: float | None = None
        self.timed_out = False
        self.quit_on_discovery = False
        """Servers on some older SDKs exit when the first request is not `initialize`."""
        self.failure = ""
        """Why it ended, without secrets."""

    async def run(self) -> None:
        """Returns once the connection has ended and everything that it held is released."""
        _quieten_libraries()
        loop = asyncio.get_running_loop()
        deadline = loop.call_later(self._config.startup_timeout, self._give_up)
        try:
            with self._scope:
                async with Client(
                    self._transport.open(),
                    mode="auto" if self._discover else "legacy",
                    client_info=_IDENTITY,
                    message_handler=self._on_message,
                    middleware=[mend_listing],
                    cache=None,
                    # The check would run a server's regular expressions on the event loop.
                    validate_tool_results=False,
                ) as client:
                    self._client = client
                    await self._serve(client)
        except Exception as error:
            self.end(_describe(error))
        finally:
            deadline.cancel()

    def end(self, cause: str) -> None:
        """Take no more calls, and close. The first cause given is the one that is kept."""
        if self._ended.is_set():
            return
        self._ended.set()
        self.failure = self.explain(cause)
        if self._client is None:
            self.quit_on_discovery = self._discover and self._transport.broken
            self._scope.cancel()
        self._on_end(self)

    def explain(self, cause: str) -> str:
        # Masked before it is cut, or half of a secret could remain.
        output = _one_line(self._mask(self._transport.output))[-_SHOWN_CHARS:]
        return self._shown(cause) + (f" (its stderr ends: {output})" if output else "")

    async def call(self, name: str, arguments: Json, context: ToolContext) -> list[Text | Image]:
        assert self._client is not None
        _check_sendable(arguments)
        if self._transport.broken or self._ended.is_set():
            await self._ended.wait()
            raise NotRun
        finished: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._calls.add(finished)
        try:
            result = await self._client.call_tool(
                name, arguments, progress_callback=_Progress(context).report
            )
        except asyncio.CancelledError:
            self._stale.set()  # The SDK has told the server. Perhaps it timed out because it hangs.
            raise
        except Exception as error:
            raise self._failed_call(error) from error
        finally:
            self._calls.remove(finished)
            finished.set_result(None)
        if context.on_mcp_result:
            context.on_mcp_result(result.model_dump(mode="json", by_alias=True, exclude_none=True))
        return blocks_of(result)

    def _failed_call(self, error: Exception) -> Exception:
        if self._transport.never_arrived(error):
            self.end(_describe(error))
            return NotRun()
        cause = self._shown(_describe(error))
        if not isinstance(error, ConnectionClosedError):
            return ToolError(f"The call failed: {cause}")
        self._stale.set()
        return ToolError(
            f"The MCP server gave no result: {self.failure or cause}. The tool may have run."
        )

    def _shown(self, text: str) -> str:
        return _one_line(self._mask(text)[: 2 * _SHOWN_CHARS])

    def _give_up(self) -> None:
        if self.ready_at is None:
            self.timed_out = True
            self.end(f"it did not start within {self._config.startup_timeout:g} s")

    async def _serve(self, client: Client) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._follow_tools, client)
            await self._ended.wait()
            tasks.cancel_scope.cancel()
        # Calls under way may yet get their result, or learn that they are safe to send again.
        await self._wait_for_calls(_DRAIN_SECONDS)
        self._scope.cancel()

    async def _wait_for_calls(self, timeout: float | None = None) -> None:
        if self._calls:
            await asyncio.wait(self._calls, timeout=timeout)

    async def _follow_tools(self, client: Client) -> None:
        """Listing doubles as the health check: the newer protocol has no `ping`."""
        async with anyio.create_task_group() as tasks:
            offered = client.server_capabilities.tools
            if client.session.discover_result and offered and offered.list_changed:
                subscribed = asyncio.Event()
                tasks.start_soon(self._listen, client, subscribed)
                with anyio.move_on_after(_SUBSCRIBE_SECONDS):
                    await subscribed.wait()
            try:
                self._stale.clear()
                tools = await _list_tools(client)
                self.ready_at = time.monotonic()
                while not self._ended.is_set():
                    self._on_tools(tools)
                    await asyncio.sleep(_RELIST_GAP_SECONDS)
                    with anyio.move_on_after(CHECK_EVERY_SECONDS):
                        await self._stale.wait()
                    self._stale.clear()
                    tools = await self._relist(client)
            except Exception as error:
                self.end(_describe(error))

    async def _relist(self, client: Client) -> list[Tool]:
        """A server busy with a blocking tool answers nothing, so earlier calls finish first."""
        listing = asyncio.create_task(_list_tools(client))
        earlier_calls = asyncio.create_task(self._wait_for_calls())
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
            with suppress(MCPError, SubscriptionLost):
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

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._stale.set()


class _Progress:
    """Each report becomes an event for every subscriber, so a flood of them is thinned."""

    def __init__(self, context: ToolContext) -> None:
        self._context = context
        self._started = time.monotonic()
        self._reported = 0

    async def report(self, progress: float, total: float | None, message: str | None) -> None:
        allowed = _PROGRESS_BURST + _PROGRESS_PER_SECOND * (time.monotonic() - self._started)
        if self._reported < allowed:
            self._reported += 1
            self._context.progress(message and message[:_SHOWN_CHARS], progress, total)


def _check_sendable(arguments: Json) -> None:
    """The SDK encodes in a task that all calls share, where a failure would end the connection."""
    try:
        from_json(to_json(arguments))  # The parser has the lowest limit on nesting.
    except ValueError:
        raise ToolError("The arguments are nested too deeply, or are not valid Unicode.") from None


async def _list_tools(client: Client) -> list[Tool]:
    tools: dict[str, Tool] = {}
    cursor, size = None, 0
    for pages in itertools.count(1):
        page = await client.list_tools(cursor=cursor)
        for listed in page.tools:
            if listed.execution and listed.execution.task_support == "required":
                continue  # It refuses a plain call, so a model would only waste a turn on it.
            tool = _tool_of(listed)
            tools.setdefault(tool.name, tool)
            size += len(msgspec.json.encode(tool))
        if not (cursor := page.next_cursor):
            break
        if pages == _MAX_PAGES or size > MAX_MESSAGE_BYTES:
            raise ValueError("its list of tools does not end")
    return list(tools.values())


def _tool_of(listed: types.Tool) -> Tool:
    hints = listed.annotations or types.ToolAnnotations()
    annotations = Annotations(
        title=listed.title or hints.title,
        read_only=hints.read_only_hint,
        destructive=hints.destructive_hint,
        idempotent=hints.idempotent_hint,
        open_world=hints.open_world_hint,
    )
    description = listed.description or listed.title
    return Tool(
        listed.name,
        description,
        listed.input_schema,
        annotations=annotations,
        output_schema=listed.output_schema,
    )


def _describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, SessionNotFoundError):
        return "it no longer knows the session"
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"its answer is not valid MCP ({'.'.join(map(str, first['loc']))}: {first['msg']})"
    if isinstance(error, ConnectionClosedError) and error.__cause__ is not None:
        error = error.__cause__
    return str(error) or type(error).__name__


def _one_line(text: str) -> str:
    """A server's text goes into logs, where control characters could forge a line."""
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())


def _quieten_libraries() -> None:
    """They log whole URLs, session ids and a traceback for each bad message."""
    for name in ("httpx2", "mcp.client.streamable_http"):
        logger = logging.getLogger(name)
        if logger.level == logging.NOTSET:
            logger.setLevel(logging.CRITICAL)
    # The SDK's session logs under this bare name.
    logging.getLogger("client").addFilter(_is_worth_logging)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    return not str(record.msg).startswith("Failed to validate notification")
