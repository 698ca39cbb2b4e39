"""The life of one connection: handshake, the list of tools, calls, and the reason it ended."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib.metadata import version

import anyio
from mcp import Client, types
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError
from pydantic_core import from_json, to_json

from agentpier.config.schema import McpServerConfig
from agentpier.core.messages import Image, Json, Text
from agentpier.core.request import Tool
from agentpier.telemetry.hushing import hushed
from agentpier.tools.code.values import for_program
from agentpier.tools.mcp.content import blocks_of
from agentpier.tools.mcp.elicitation import OpenCalls
from agentpier.tools.mcp.http import HttpTransport
from agentpier.tools.mcp.listing import list_tools, mend_listing
from agentpier.tools.mcp.oauth.access import ServerAccess, SignedOut
from agentpier.tools.mcp.oauth.client import explain
from agentpier.tools.mcp.resources import has_resources, resource_tools, use_resources
from agentpier.tools.mcp.secrets import Mask
from agentpier.tools.mcp.sse import SseTransport
from agentpier.tools.mcp.stdio import StdioTransport
from agentpier.tools.mcp.transport import McpTransport, NeedsHandshake, NotRun
from agentpier.tools.toolset import ToolContext, ToolError

CHECK_EVERY_SECONDS = 60.0
ANSWER_SECONDS = 10.0
_RELIST_GAP_SECONDS = 0.25
_SUBSCRIBE_SECONDS = 2.0
_DRAIN_SECONDS = 2.0
_MAX_INSTRUCTIONS_CHARS = 20_000
_PROGRESS_BURST, _PROGRESS_PER_SECOND = 50, 10
_SHOWN_CHARS = 500
_IDENTITY = types.Implementation(name="agentpier", version=version("agentpier"))


class McpConnection:
    """`run` owns the SDK's client, which must be entered and left by one task."""

    def __init__(
        self,
        name: str,
        config: McpServerConfig,
        inherited: Mapping[str, str],
        access: ServerAccess | None,
        *,
        discover: bool,
        uses_sse: bool,
        on_tools: Callable[[list[Tool], str], None],
        on_end: Callable[["McpConnection"], None],
    ) -> None:
        self._name = name
        self._config = config
        self._access = access
        self._discover = discover and not uses_sse
        self._on_tools = on_tools
        self._on_end = on_end
        self._mask = Mask(config, inherited)
        self._transport: McpTransport = (
            (SseTransport if uses_sse else HttpTransport)(config, access, self.end)
            if config.url
            else StdioTransport(config, inherited, self.end)
        )
        self._client: Client | None = None
        self._scope = anyio.CancelScope()
        self._calls = OpenCalls()
        self._has_resources = False
        self._resource_tools: set[str] = set()
        self._stale = asyncio.Event()
        self._ended = asyncio.Event()
        self.ready_at: float | None = None
        self.timed_out = False
        self.quit_on_discovery = False
        """Servers on some older SDKs exit when the first request is not `initialize`."""
        self.signed_in_at: float | None = None
        """Which sign-in it began under."""
        self.signed_out: SignedOut | None = None
        """Set if it ended for want of one."""
        self.failure = ""
        """Why it ended, without secrets."""

    @property
    def may_be_other_kind(self) -> bool:
        return self._client is None and self._transport.may_be_other_kind

    async def run(self) -> None:
        """Returns once the connection has ended and everything that it held is released."""
        loop = asyncio.get_running_loop()
        deadline = loop.call_later(self._config.startup_timeout, self._give_up)
        try:
            with hushed(), self._scope:
                self.signed_in_at = await self._access.signed_in_at() if self._access else None
                async with Client(
                    self._transport.open(),
                    mode="auto" if self._discover else "legacy",
                    client_info=_IDENTITY,
                    message_handler=self._on_message,
                    elicitation_callback=self._calls.elicit,
                    middleware=[mend_listing],
                    cache=None,
                    # The check would run a server's regular expressions on the event loop.
                    validate_tool_results=False,
                ) as client:
                    self._client = client
                    await self._serve(client)
        except Exception as error:
            self._fail(error)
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

    def check(self) -> None:
        """Find out soon whether the server still answers."""
        self._stale.set()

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
        try:
            with self._calls.add(context):
                if name in self._resource_tools:
                    return await use_resources(self._client, name, arguments)
                report = _Progress(context).report
                send = partial(self._client.call_tool, name, arguments, progress_callback=report)
                result = await self._after_visits(send)
        except asyncio.CancelledError:
            self._stale.set()  # The SDK has told the server. Perhaps it timed out because it hangs.
            raise
        except Exception as error:
            raise self._failed_call(error) from error
        if context.on_mcp_result:
            context.on_mcp_result(result.model_dump(mode="json", by_alias=True, exclude_none=True))
        blocks = blocks_of(result)
        return for_program(blocks, result.structured_content) if context.is_for_program else blocks

    async def takes_new_token(self) -> bool:
        """Whether the session goes on. With more scopes it may have more tools, too."""
        if self._client and not self._ended.is_set():
            with suppress(Exception):
                async with asyncio.timeout(ANSWER_SECONDS):
                    self._show(self._client, await self._list(self._client))
                    return True
        return False

    def _show(self, client: Client, tools: list[Tool]) -> None:
        if not self._ended.is_set():
            self._on_tools(tools, (client.instructions or "")[:_MAX_INSTRUCTIONS_CHARS])

    async def _after_visits(
        self, send: Callable[[], Awaitable[types.CallToolResult]]
    ) -> types.CallToolResult:
        """On the older protocol, a server refuses a call until the person has been to its page."""
        try:
            return await send()
        except MCPError as error:
            if error.code != types.URL_ELICITATION_REQUIRED:
                raise
            for visit in types.ElicitationRequiredErrorData.model_validate(error.data).elicitations:
                result = await self._calls.elicit(None, visit)
                if not isinstance(result, types.ElicitResult) or result.action != "accept":
                    raise
        return await send()

    def _fail(self, error: Exception) -> None:
        if not self._ended.is_set():
            self.signed_out = self._as_signed_out(error)
        self.end(self.signed_out.message if self.signed_out else _describe(error))

    def _as_signed_out(self, error: Exception) -> SignedOut | None:
        cause = _first_of(error)
        if self._access and isinstance(cause, AuthorizationRequiredError):
            challenge = cause.challenge.params if cause.challenge else None
            return SignedOut(self._access.account, challenge, self.signed_in_at)
        return None

    def _failed_call(self, error: Exception) -> Exception:
        if signed_out := self._as_signed_out(error):
            self._stale.set()  # If listing is refused too, later runs fail before a model is paid.
            return signed_out
        if self._discover and _could_not_ask(error):
            return NeedsHandshake()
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
        await self._calls.wait(_DRAIN_SECONDS)
        self._scope.cancel()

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
                tools = await self._list(client)
                self.ready_at = time.monotonic()
                while not self._ended.is_set():
                    self._show(client, tools)
                    await asyncio.sleep(_RELIST_GAP_SECONDS)
                    with anyio.move_on_after(CHECK_EVERY_SECONDS):
                        await self._stale.wait()
                    self._stale.clear()
                    tools = await self._relist(client)
            except Exception as error:
                self._fail(error)

    async def _list(self, client: Client) -> list[Tool]:
        tools = await list_tools(client)
        self._has_resources = self._has_resources or await has_resources(client)
        own = {tool.name for tool in tools}
        offered = resource_tools(self._name) if self._has_resources else []
        added = [tool for tool in offered if tool.name not in own]
        self._resource_tools = {tool.name for tool in added}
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

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification) or (
            isinstance(message, types.ResourceListChangedNotification) and not self._has_resources
        ):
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


def _could_not_ask(error: Exception) -> bool:
    """The protocol has no number for this. The Python SDK names the request that it cannot send."""
    is_invalid = isinstance(error, MCPError) and error.code == types.INVALID_REQUEST
    return is_invalid and "elicitation/create" in str(error)


def _first_of(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _describe(error: BaseException) -> str:
    error = _first_of(error)
    if isinstance(error, SessionNotFoundError):
        return "it no longer knows the session"
    if isinstance(error, OAuthError):
        return explain(error)
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"its answer is not valid MCP ({'.'.join(map(str, first['loc']))}: {first['msg']})"
    if isinstance(error, ConnectionClosedError) and error.__cause__ is not None:
        error = error.__cause__
    return str(error) or type(error).__name__


def _one_line(text: str) -> str:
    """A server's text goes into logs, where control characters could forge a line."""
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())
