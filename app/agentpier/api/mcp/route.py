"""Reads a request to `/mcp/{profile}`, and answers it or hands it on.

Nothing is kept between requests, so each of a client's may go to any replica. A session's id is
only a name that the client repeats: it tells one client's calls and conversation from another's.
"""

import secrets
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from agentpier.api.call import Call, Headers
from agentpier.api.mcp import questions
from agentpier.api.mcp.batch import RequestBatch, acknowledge, check_batch
from agentpier.api.mcp.changes import Changes, fingerprint
from agentpier.api.mcp.tool_viewer import SESSION_HEADER, ToolViewer, cancel_id
from agentpier.core.errors import AgentpierError, InvalidRequest
from agentpier.core.messages import Json
from agentpier.core.request import Request
from agentpier.core.run import Run
from agentpier.formats.codec import encode, present, read_object_or_array
from agentpier.formats.mcp import messages
from agentpier.formats.mcp.messages import RpcError, RpcRequest
from agentpier.formats.mcp.tools import definition
from agentpier.runs.mcp_tools import Offered, allowed_plan, list_tools

_PREFIX = "/mcp/"
_CONVERSATION_HEADER = "x-agentpier-conversation-id"
_CAPABILITIES = {"tools": {"listChanged": True}}
_NOT_CACHED = {"ttlMs": 0, "cacheScope": "private"}
"""The config can change at any moment, and a key's tools can be its own."""


def profile_in(path: str) -> str | None:
    """Other servers are at a bare `/mcp`, so that is ours too: its answer says what is missing."""
    return path[len(_PREFIX) :].removesuffix("/") if f"{path}/".startswith(_PREFIX) else None


async def serve(call: Call, profile: str) -> None:
    """A profile's tools, over MCP's streamable HTTP."""
    if session := call.headers.get(SESSION_HEADER):
        call.headers.setdefault(_CONVERSATION_HEADER, session.partition(".")[0])
    try:
        if call.scope["method"] != "POST":
            await _open_stream(call, profile)
        elif type(body := await _read_body(call)) is list:
            check_batch(body, messages.version_in(call.headers))
            await allowed_plan(call.engine.runtime, _asker(call, profile))
            await RequestBatch(call).answer(body, partial(_serve_message, profile))
        else:
            await _serve_message(profile, call, body)
    except AgentpierError as error:
        await call.fail(error, messages.envelope)


async def _read_body(call: Call) -> Any:
    try:
        return await call.json(read_object_or_array)
    except InvalidRequest as error:
        if type(error.__cause__) is msgspec.DecodeError:
            raise RpcError(messages.PARSE_ERROR, error.message) from None
        raise


async def _serve_message(profile: str, call: Call, body: object) -> None:
    request_id = None
    try:
        if type(body) is not dict:
            raise InvalidRequest("A JSON-RPC message must be an object.")
        request_id = messages.id_of(body)
        call.engine.runtime.keys.identify(call.key_digest)  # A slow body may outlast its key.
        if questions.is_reply(body):
            await questions.take_reply(call, body)
            await acknowledge(call)
        else:
            await _answer(call, profile, messages.read_request(body, call.headers))
    except AgentpierError as error:
        await call.fail(error, partial(messages.envelope, id=request_id))


async def _answer(call: Call, profile: str, request: RpcRequest) -> None:
    _check_no_loop(call)
    if request.method == "tools/call" and request.id is not None:
        return await ToolViewer(call, request, profile).call_tool()
    asker = _asker(call, profile)
    await allowed_plan(call.engine.runtime, asker)
    if request.id is None:
        return await _take_notice(call, request)
    headers: Headers = []
    match request.method, request.is_self_contained:
        case "tools/list", _:
            result = await _list(call, asker, request)
        case "initialize", False:
            result, session = await _initialize(call, profile, request)
            headers.append((SESSION_HEADER.encode(), session.encode()))
        case "ping", False:
            result = {}
        case "server/discover", True:
            versions = {"supportedVersions": messages.VERSIONS}
            result = _introduction(await _offered_now(call, asker)) | versions | _NOT_CACHED
        case "subscriptions/listen", True:
            return await Changes(call, profile).subscribe(request)
        case method, is_self_contained:
            message = f"This server offers tools only, and has no method `{method[:100]}`."
            # To a client with a session, a 404 would mean that the session has ended.
            status = 404 if is_self_contained else 200
            raise RpcError(messages.METHOD_NOT_FOUND, message, status=status)
    return await call.respond(encode(request.answer(result)), more=headers)


async def _list(call: Call, asker: Run, request: RpcRequest) -> Json:
    if request.params.get("cursor"):
        message = "The list of tools has one page, so no cursor is valid."
        raise RpcError(messages.INVALID_PARAMS, message, status=200)
    try:
        offered = await list_tools(call.engine, asker)
    except AgentpierError as error:
        data = {"code": error.code}
        raise RpcError(messages.INTERNAL_ERROR, error.message, status=200, data=data) from error
    result = {"tools": [definition(tool) for tool in offered.tools]}
    return result | _NOT_CACHED if request.is_self_contained else result


async def _initialize(call: Call, profile: str, request: RpcRequest) -> tuple[Json, str]:
    """The result, and the id of the session.

    The id ends in a fingerprint of the tools, so that a stream can tell of a change that came
    before it was opened, as when a replica was replaced.
    """
    name = secrets.token_hex(16) + questions.modes_mark(request.params)
    call.headers.setdefault(_CONVERSATION_HEADER, name)
    offered = await _offered_now(call, _asker(call, profile))
    result = {"protocolVersion": request.version, "serverInfo": messages.server_info()}
    session = f"{name}.{fingerprint(offered.tools if offered else None)}"
    return result | _introduction(offered), session


async def _offered_now(call: Call, asker: Run) -> Offered | None:
    """A client can connect while a toolset is down. It is told why when it asks for the tools."""
    with suppress(AgentpierError):
        return await list_tools(call.engine, asker)
    return None


def _introduction(offered: Offered | None) -> Json:
    instructions = offered.instructions if offered else ""
    return present(capabilities=_CAPABILITIES, instructions=instructions or None)


async def _take_notice(call: Call, request: RpcRequest) -> None:
    own_id = cancel_id(call, request.params.get("requestId"))
    if request.method == "notifications/cancelled" and own_id:
        await call.engine.state.cancels.request(own_id, call.caller.name)
    await acknowledge(call)


async def _open_stream(call: Call, profile: str) -> None:
    await allowed_plan(call.engine.runtime, _asker(call, profile))
    is_old = messages.version_in(call.headers) in messages.HANDSHAKE_VERSIONS
    session = call.headers.get(SESSION_HEADER, "")
    # With neither header it is a client of the older SSE transport, which would wait for ever.
    has_begun = session or messages.VERSION_HEADER in call.headers
    if not (call.scope["method"] == "GET" and is_old and has_begun):
        raise InvalidRequest(
            "This is MCP's streamable HTTP, which takes each message as a POST. A GET needs the "
            "`Mcp-Session-Id` from `initialize`, and a session needs no DELETE.",
            status=405,
            code="unknown_route",
            headers={"allow": "GET, POST"},
        )
    await Changes(call, profile).follow(session.partition(".")[2] or None)


def _check_no_loop(call: Call) -> None:
    if call.engine.transport.mark in call.headers.get("via", ""):
        raise InvalidRequest(
            "This request comes from this gateway itself: the `url` of an entry in `mcp_servers` "
            "leads back to it. Name those tools in the profile's `tools` instead.",
            code="request_loop",
        )


def _asker(call: Call, profile: str) -> Run:
    """Says who asks, for a request that is not a run."""
    request = Request(messages=[], model=profile, hints=call.hints())
    return Run(request, call.caller, call.engine.bus.publish)
