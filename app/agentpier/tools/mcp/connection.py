"""The life of one connection: its handshake, its calls, and the reason it ended."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib.metadata import version

import anyio
from mcp import Client, types
from mcp.client.oauth import AuthorizationRequiredError
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from pydantic_core import from_json, to_json

from agentpier.config.mcp_server import McpServerConfig
from agentpier.core.messages import Image, Json, Text
from agentpier.core.request import Tool
from agentpier.telemetry.hushing import hushed
from agentpier.tools.code.values import for_program
from agentpier.tools.mcp.content import blocks_of
from agentpier.tools.mcp.elicitation import OpenCalls
from agentpier.tools.mcp.failures import (
    could_not_ask,
    describe,
    first_of,
    one_line,
    was_turned_away,
)
from agentpier.tools.mcp.http import HttpTransport
from agentpier.tools.mcp.oauth.access import ServerAccess, SignedOut
from agentpier.tools.mcp.resources import use_resources
from agentpier.tools.mcp.secrets import Mask
from agentpier.tools.mcp.sse import SseTransport
from agentpier.tools.mcp.stdio import StdioTransport
from agentpier.tools.mcp.tool_watch import ToolWatch
from agentpier.tools.mcp.transport import McpTransport, NeedsHandshake, NotRun
from agentpier.tools.toolset import ToolContext, ToolError

_DRAIN_SECONDS = 2.0
_MAX_INSTRUCTIONS_CHARS = 20_000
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
        self._watch = ToolWatch(name, self._calls, self._show, self._fail)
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
                    message_handler=self._watch.on_message,
                    elicitation_callback=self._calls.elicit,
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
        self._watch.look_soon()

    def explain(self, cause: str) -> str:
        # Masked before it is cut, or half of a secret could remain.
        output = one_line(self._mask(self._transport.output))[-_SHOWN_CHARS:]
        return self._shown(cause) + (f" (its stderr ends: {output})" if output else "")

    async def call(self, name: str, arguments: Json, context: ToolContext) -> list[Text | Image]:
        assert self._client is not None
        _check_sendable(arguments)
        if self._transport.broken or self._ended.is_set():
            await self._ended.wait()
            raise NotRun
        try:
            with self._calls.add(context):
                if name in self._watch.resource_tools:
                    return await use_resources(self._client, name, arguments)
                report = partial(_report, context)
                send = partial(self._client.call_tool, name, arguments, progress_callback=report)
                result = await self._after_visits(send)
        except asyncio.CancelledError:
            self.check()  # The SDK has told the server. Perhaps it timed out because it hangs.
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
                await self._watch.refresh(self._client)
                return True
        return False

    def _show(self, client: Client, tools: list[Tool]) -> None:
        self.ready_at = self.ready_at or time.monotonic()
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
        self.end(self.signed_out.message if self.signed_out else describe(error))

    def _as_signed_out(self, error: Exception) -> SignedOut | None:
        cause = first_of(error)
        if self._access and isinstance(cause, AuthorizationRequiredError):
            challenge = cause.challenge.params if cause.challenge else None
            return SignedOut(self._access.account, challenge, self.signed_in_at)
        return None

    def _failed_call(self, error: Exception) -> Exception:
        if signed_out := self._as_signed_out(error):
            self.check()  # If listing is refused too, later runs fail before a model is paid.
            return signed_out
        if self._discover and could_not_ask(error):
            return NeedsHandshake()
        if self._transport.never_arrived(error):
            self.end(describe(error))
            return NotRun()
        cause = self._shown(describe(error))
        if not isinstance(error, ConnectionClosedError):
            return ToolError(f"The call failed: {cause}")
        self.check()
        if was_turned_away(error):
            return ToolError(f"The MCP server refused the call: {cause}.")
        return ToolError(
            f"The MCP server gave no result: {self.failure or cause}. The tool may have run."
        )

    def _shown(self, text: str) -> str:
        return one_line(self._mask(text)[: 2 * _SHOWN_CHARS])

    def _give_up(self) -> None:
        if self.ready_at is None:
            self.timed_out = True
            self.end(f"it did not start within {self._config.startup_timeout:g} s")

    async def _serve(self, client: Client) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._watch.follow, client)
            await self._ended.wait()
            tasks.cancel_scope.cancel()
        # Calls under way may yet get their result, or learn that they are safe to send again.
        await self._calls.wait(_DRAIN_SECONDS)
        self._scope.cancel()


async def _report(
    context: ToolContext, progress: float, total: float | None, message: str | None
) -> None:
    context.progress(message and message[:_SHOWN_CHARS], progress, total)


def _check_sendable(arguments: Json) -> None:
    """A server that cannot parse a call cannot say which one it was, so the call would hang."""
    try:
        from_json(to_json(arguments))  # The parser has the lowest limit on nesting.
    except ValueError:
        raise ToolError("The arguments are nested too deeply, or are not valid Unicode.") from None
