"""The response to one `tools/call`: plain JSON, unless there is something to say meanwhile."""

import asyncio
import hashlib
import math
from contextlib import suppress
from typing import TypeGuard

from msgspec import Raw, Struct

from agentpier.api.call import Call
from agentpier.api.mcp.questions import request_for
from agentpier.api.viewer import Viewer
from agentpier.core.errors import InvalidRequest, RunAborted, as_error
from agentpier.core.events import Event, GateDecision, InputRequest, ToolProgress
from agentpier.core.messages import Json
from agentpier.core.request import Request, Tool
from agentpier.core.threads import LARGE_BYTES
from agentpier.formats.codec import encode, present, validate
from agentpier.formats.framing import sse
from agentpier.formats.mcp.messages import (
    HEADER_MISMATCH,
    INVALID_PARAMS,
    RpcError,
    RpcRequest,
    envelope,
    notification,
)
from agentpier.runs.lifecycle import perform
from agentpier.runs.mcp_tools import CallTool
from agentpier.runtime.runtime import Runtime

SESSION_HEADER = "mcp-session-id"

_REMINDER_SECONDS = 2.0
"""A client's time limit for a call starts anew with each report of progress."""
_LEAST_STEP = 1e-6


class _Params(Struct):
    name: str
    arguments: Json | None = None


def cancel_id(call: Call, request_id: object) -> str | None:
    """What every replica knows a call by. Without a session, two clients' ids could be the same."""
    session = call.headers.get(SESSION_HEADER)
    return hashlib.sha256(encode([session, request_id])).hexdigest() if session else None


class ToolViewer(Viewer):
    def __init__(self, call: Call, request: RpcRequest, profile: str) -> None:
        super().__init__(call)
        self._request = request
        self._profile = profile
        self._is_withdrawn = False
        self._unsent: list[bytes] = []
        self._progress: float | None = None
        self._reminder: str | None = None
        """What to say now and then, for as long as the call waits for a person."""
        self._to_ask: list[str] = []
        self._asked: set[str | None] = set()
        """The ids of the questions that the client has been asked."""
        self._has_news = asyncio.Event()
        self._sender: asyncio.Task[None] | None = None

    async def call_tool(self) -> None:
        call, run, request = self._call, self.run, self._request
        try:
            params = validate(request.params, _Params, "params")
        except InvalidRequest as error:
            raise RpcError(INVALID_PARAMS, error.message, status=200) from error
        operation = CallTool(params.name, params.arguments or {}, request.version, self._check)
        run.operation = "mcp"
        self._is_stream = "text/event-stream" in call.headers.get("accept", "").lower()
        if self._is_stream:
            run.listeners.append(self._listen)

        async def read() -> CallTool:
            return operation

        stoppers, own_id = call.engine.active.stoppers, cancel_id(call, request.id)
        name = (call.caller.name, own_id or run.id)
        stoppers[name] = self._withdraw
        try:
            with self:
                self.begin(Request(messages=[], model=self._profile))
                result = await perform(call.engine, run, read, find_plan=Runtime.tool_plan)
                reply = encode(request.answer(result))
            if len(reply) > LARGE_BYTES:
                self._hold_ending(reply)
        except Exception as failure:
            # Once a call is under way, its failure is not the connection's: clients give up on a
            # server whose status is an error.
            if not self._is_committed and (not operation.has_begun or _is_mismatch(failure)):
                raise
            reply = encode(envelope(as_error(failure), request.id))
        finally:
            stoppers.pop(name, None)
            if self._sender is not None:
                self._sender.cancel()
        await self._finish(reply)

    async def _finish(self, reply: bytes) -> None:
        if self._is_withdrawn and self._is_stream:
            await self._send(b"", is_last=True)  # A request that was cancelled gets no answer.
        elif self._is_committed or self._unsent:
            await self._send(b"".join([*self._unsent, sse(Raw(reply), "message")]), is_last=True)
        else:
            await self._call.respond(reply)

    def _withdraw(self) -> None:
        self._is_withdrawn = True
        self._call.engine.active.abort(self.run.id, RunAborted("The client cancelled the call."))

    def _check(self, tool: Tool) -> None:
        """A tool can ask for some of its arguments to be repeated in headers."""
        if self._request.is_self_contained and b'"x-mcp-header"' in encode(tool.parameters):
            # Such a tool is an MCP server's, so this package has been loaded already.
            from mcp.shared.inbound import validate_mcp_param_headers

            arguments = self._request.params.get("arguments") or {}
            if fault := validate_mcp_param_headers(tool.parameters, arguments, self._call.headers):
                raise RpcError(HEADER_MISMATCH, fault.message)

    def _listen(self, event: Event) -> None:
        if type(event) is InputRequest:
            what = "an approver to answer" if event.message else "approval to run"
            self._reminder = f"Waiting for {what} {event.tool_name} ({event.approval_id})"
            self._report(self._reminder)
            if event.message is not None and SESSION_HEADER in self._call.headers:
                self._to_ask.append(event.approval_id)
                self._wake_sender()
        elif type(event) is GateDecision:
            self._reminder = None
            if event.approval_id in self._asked and event.settled_by != self._call.caller.name:
                self._say(notification("cancelled", {"requestId": event.approval_id}))
        elif type(event) is ToolProgress:
            self._report(event.message, event.progress, event.total)

    def _report(
        self, message: str | None, done: float | None = None, total: float | None = None
    ) -> None:
        token = self._request.meta.get("progressToken")
        if type(token) not in (str, int):
            return
        # Progress must grow with each report. Tiny steps leave a tool's own figures as they are.
        last = self._progress
        least = 0 if last is None else max(last + _LEAST_STEP, math.nextafter(last, math.inf))
        self._progress = max(done, least) if _is_number(done) else least
        params = present(progressToken=token, progress=self._progress, message=message)
        params |= {"total": total} if _is_number(total) else {}
        self._say(notification("progress", params))

    def _say(self, message: Json) -> None:
        self._unsent.append(sse(message, "message"))
        self._wake_sender()

    def _wake_sender(self) -> None:
        self._has_news.set()
        self._sender = self._sender or asyncio.create_task(self._send_reports())

    async def _send_reports(self) -> None:
        interval = min(_REMINDER_SECONDS, self._call.settings.ping_interval)
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(interval):
                    await self._has_news.wait()
            while self._to_ask:
                id, session = self._to_ask.pop(0), self._call.headers[SESSION_HEADER]
                if question := await request_for(self._call, session, id):
                    self._asked.add(id)
                    self._say(question)
            if self._reminder and not self._unsent:
                self._report(self._reminder)
            self._has_news.clear()
            frames, self._unsent = self._unsent, []
            if frames:
                await self._send(b"".join(frames))


def _is_number(value: object) -> TypeGuard[float]:
    """A Python tool can report anything."""
    return isinstance(value, int | float) and math.isfinite(value)


def _is_mismatch(failure: Exception) -> bool:
    return isinstance(failure, RpcError) and failure.number == HEADER_MISMATCH
