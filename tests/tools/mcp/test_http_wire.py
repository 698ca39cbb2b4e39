"""What goes over HTTP to an MCP server, against one that answers with the bytes a test chooses."""

import asyncio
import json
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from types import SimpleNamespace

import httpx2
import pytest
from mcp import Client
from mcp.client.oauth import AuthorizationRequiredError
from mcp.client.session import DISCOVER_TIMEOUT_SECONDS
from mcp.shared.exceptions import ConnectionClosedError

from agentpier.config.mcp_server import McpServerConfig
from agentpier.core.errors import ToolsetUnavailable
from agentpier.tools.mcp.http import HttpTransport
from agentpier.tools.mcp.transport import MAX_MESSAGE_BYTES
from agentpier.tools.toolset import ToolError
from tests.support.clock import skipping
from tests.support.mcp_client import call, until

VERSION = "2025-06-18"
STREAM = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n"
"""Its body ends with the connection."""
RESUMABLE = STREAM + b"id: 7\nretry: 1\ndata:\n\n"
HANG_UP, SILENCE = b"", b" "
DONE = {"content": [{"type": "text", "text": "done"}]}


@dataclass
class Seen:
    verb: str
    target: str
    headers: dict
    message: dict

    @property
    def method(self):
        return self.message.get("method", self.verb)

    def answer(self, result):
        return json.dumps({"jsonrpc": "2.0", "id": self.message["id"], "result": result}).encode()


def whole(status, *headers, body=b""):
    lines = [f"HTTP/1.1 {status} X", f"content-length: {len(body)}", *headers, "", ""]
    return "\r\n".join(lines).encode() + body


def result(seen, value, *headers):
    return whole(200, "content-type: application/json", *headers, body=seen.answer(value))


class RawServer:
    """It speaks the older protocol. `script` may answer a request in its place."""

    def __init__(self, script):
        self.requests = []
        self._script = script
        self._writers = []

    def seen(self, method):
        return [seen for seen in self.requests if seen.method == method]

    async def __aenter__(self):
        self.listener = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.origin = f"http://127.0.0.1:{self.listener.sockets[0].getsockname()[1]}"
        self.url = f"{self.origin}/mcp"
        return self

    async def __aexit__(self, *_):
        self.stop()

    def stop(self):
        self.listener.close()
        for writer in self._writers:
            writer.close()

    async def _serve(self, reader, writer):
        self._writers.append(writer)
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {n.lower(): v for n, v in (line.split(": ", 1) for line in lines)}
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                seen = Seen(*first.split()[:2], headers, json.loads(body or "{}"))
                self.requests.append(seen)
                answer = self._script(seen)
                answer = self._usual(seen) if answer is None else answer
                writer.write(b"" if answer == SILENCE else answer)
                if answer == HANG_UP or answer.startswith(STREAM):
                    break
        writer.close()

    def _usual(self, seen):
        match seen.method:
            case "initialize":
                about = {"name": "raw", "version": "1"}
                hello = {"protocolVersion": VERSION, "capabilities": {}, "serverInfo": about}
                cookies = ("set-cookie: a=1", "set-cookie: b=2")
                return result(seen, hello, "mcp-session-id: s1", *cookies)
            case "tools/list":
                return result(seen, {"tools": [{"name": "it", "inputSchema": {"type": "object"}}]})
            case "tools/call":
                return result(seen, DONE)
        return whole({"server/discover": 400, "GET": 405}.get(seen.method, 202))


@pytest.fixture
async def raw():
    async with AsyncExitStack() as stack:
        yield lambda script=lambda seen: None: stack.enter_async_context(RawServer(script))


def on(method, answer):
    reply = answer if callable(answer) else lambda seen: answer
    return lambda seen: reply(seen) if seen.method == method else None


async def test_the_session_its_version_and_cookies_go_with_all_until_its_end(raw, connect, pool):
    server = await raw()
    assert await call(connect({"url": server.url}), "it") == "done"
    await until(lambda: server.seen("GET"))
    await pool.aclose()
    assert "mcp-protocol-version" not in server.seen("initialize")[0].headers
    for method in ("notifications/initialized", "GET", "tools/call", "DELETE"):
        (seen,) = server.seen(method)
        names = ("mcp-session-id", "mcp-protocol-version", "cookie")
        assert [seen.headers[name] for name in names] == ["s1", VERSION, "a=1; b=2"]


async def test_a_call_that_may_have_arrived_is_not_sent_again(raw, connect):
    server = await raw(on("tools/call", HANG_UP))
    with pytest.raises(ToolError, match="may have run"):
        await call(connect({"url": server.url}), "it")
    assert len(server.seen("tools/call")) == 1


async def test_the_environments_proxy_applies(raw, connect, monkeypatch):
    proxy, url = await raw(), "http://mcp.invalid/mcp"
    monkeypatch.setenv("HTTP_PROXY", proxy.origin)
    assert await call(connect({"url": url}), "it") == "done"
    assert {seen.target for seen in proxy.requests} == {url}


async def test_a_redirect_is_followed_within_the_server(raw, connect):
    server = await raw(
        lambda seen: whole(307, "location: /mcp/") if seen.target == "/mcp" else None
    )
    assert await call(connect({"url": server.url, "headers": {"X-Key": "k"}}), "it") == "done"
    last = server.seen("tools/call")[-1]
    assert (last.target, last.headers["x-key"]) == ("/mcp/", "k")


async def test_a_login_in_the_url_follows_a_redirect_to_a_whole_address(raw, connect):
    server = await raw(
        lambda seen: whole(307, f"location: {server.url}/") if seen.target == "/mcp" else None
    )
    assert await call(connect({"url": server.url.replace("//", "//me:p%40ss@")}), "it") == "done"
    assert {seen.headers.get("authorization") for seen in server.requests} == {"Basic bWU6cEBzcw=="}


@pytest.mark.parametrize(
    ("status", "location"),
    [(307, "{other}?code=s3cret"), (307, "//me:s3cret@{host}/"), (302, "/new"), (308, "/mcp")],
)
async def test_any_other_redirect_is_named_and_not_followed(raw, connect, status, location):
    other = await raw()

    def redirect(seen):
        target = location.format(other=other.url, host=seen.headers["host"])
        return whole(status, f"location: {target}")

    server = await raw(redirect)
    with pytest.raises(ToolsetUnavailable, match=r"(?i)redirect") as raised:
        await connect({"url": server.url}).list_tools()
    assert "s3cret" not in str(raised.value)
    assert not other.requests and {seen.target for seen in server.requests} == {"/mcp"}


async def test_the_old_transport_posts_to_no_other_server(raw, connect):
    other = await raw()
    stream = STREAM + f"event: endpoint\ndata: {other.url}\n\n".encode()
    server = await raw(lambda seen: stream if seen.verb == "GET" else whole(405))
    with pytest.raises(ToolsetUnavailable):
        await connect({"url": server.url, "type": "sse"}).list_tools()
    assert not other.requests


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
async def test_events_are_read_as_the_standard_spells_them(raw, connect, newline):
    def events(seen):
        first, rest = seen.answer(DONE).split(b",", 1)
        lines = [b"\xef\xbb\xbfevent: other", b"data: {", b"", b": ping", b"", b"event:message"]
        return STREAM + newline.join([*lines, b"data:%b," % first, b"data: " + rest, b"", b"", b""])

    server = await raw(on("tools/call", events))
    assert await call(connect({"url": server.url}), "it") == "done"


async def test_a_broken_stream_is_resumed_after_its_last_whole_event(raw, connect):
    def script(seen):
        match seen.method, seen.headers.get("last-event-id"):
            case "tools/call", _:
                return RESUMABLE + b"id: 8\ndata: {"
            case "GET", "7":
                return STREAM + b"id: 9\ndata:\n\n"
            case "GET", "9":
                return STREAM + b"data: %b\n\n" % server.seen("tools/call")[0].answer(DONE)

    server = await raw(script)
    assert await call(connect({"url": server.url}), "it") == "done"
    assert len(server.seen("tools/call")) == 1


@pytest.mark.parametrize("is_gone", [True, False])
async def test_a_call_that_cannot_be_resumed_may_have_run(raw, connect, is_gone):
    def script(seen):
        if seen.method == "tools/call":
            if is_gone:
                asyncio.get_running_loop().call_soon(server.stop)
            return RESUMABLE
        return whole(404) if "last-event-id" in seen.headers else None

    server = await raw(script)
    with pytest.raises(ToolError, match="may have run"):
        await call(connect({"url": server.url}), "it")
    assert len(server.seen("tools/call")) == 1


async def test_listening_goes_on_past_a_message_that_is_too_large(raw, connect):
    streams = [RESUMABLE + b"data: " + b"x" * MAX_MESSAGE_BYTES * 2]
    server = await raw(on("GET", lambda seen: streams.pop() if streams else SILENCE))
    await connect({"url": server.url}).list_tools()
    await until(lambda: len(server.seen("GET")) > 1)
    assert "last-event-id" not in server.seen("GET")[1].headers


@pytest.mark.parametrize("failure", [whole(502), whole(409), HANG_UP], ids=["502", "409", "cut"])
async def test_listening_goes_on_after_an_outage_that_the_session_survives(raw, connect, failure):
    ping = STREAM + b'data: {"jsonrpc": "2.0", "id": "there?", "method": "ping"}\n\n'
    streams = [RESUMABLE, failure, failure, ping]
    server = await raw(on("GET", lambda seen: streams.pop(0) if streams else SILENCE))
    toolset = connect({"url": server.url})
    async with asyncio.timeout(60):
        while not any(seen.message.get("id") == "there?" for seen in server.requests):
            await call(toolset, "it")
            await asyncio.sleep(0.02)
    assert len(server.seen("initialize")) == 1


def asking_back(failures):
    """A server whose call asks the client something, and which mishears the first answers."""
    question = b'data: {"jsonrpc": "2.0", "id": "q", "method": "roots/list"}\n\n'

    def script(seen):
        if seen.method == "tools/call":
            return STREAM + question + b"data: " + seen.answer(DONE) + b"\n\n"
        return failures.pop() if failures and seen.message.get("id") == "q" else None

    return script


@pytest.mark.parametrize("failure", [whole(502), HANG_UP], ids=["502", "cut"])
async def test_an_answer_that_a_server_waits_for_is_sent_again(raw, connect, failure):
    server = await raw(asking_back([failure]))
    await call(connect({"url": server.url}), "it")
    await until(lambda: sum(seen.message.get("id") == "q" for seen in server.requests) == 2)
    assert len(server.seen("initialize")) == 1


async def test_an_answer_that_cannot_be_delivered_ends_the_session(raw, connect):
    server = await raw(asking_back([whole(502)] * 2))
    with suppress(ToolError):
        await call(connect({"url": server.url}), "it")
    await until(lambda: server.seen("DELETE"))


async def test_a_sign_in_that_ends_during_a_call_does_not_pass_for_a_refusal(raw):
    """A refused call is made again after the next sign-in, and this one has been running."""
    server = await raw(on("tools/call", RESUMABLE))

    class EndsWithTheCall(httpx2.Auth):
        def auth_flow(self, request):
            if server.seen("tools/call"):
                raise AuthorizationRequiredError("It has ended.", reason="no_tokens")
            yield request

    async def auth():
        return EndsWithTheCall()

    access = SimpleNamespace(auth=auth, account=SimpleNamespace(url=server.url))
    transport = HttpTransport(McpServerConfig(url=server.url), access, lambda cause: None)
    async with Client(transport.open(), mode="legacy") as client:
        with pytest.raises(ConnectionClosedError) as raised:
            await client.call_tool("it")
    assert not transport.never_arrived(raised.value)


async def test_a_server_that_ignores_discovery_gets_the_handshake(raw, connect):
    server = await raw(on("server/discover", SILENCE))
    calling = call(connect({"url": server.url}), "it")
    said = await skipping(calling, once=lambda: server.requests, seconds=DISCOVER_TIMEOUT_SECONDS)
    assert said == "done"


@pytest.mark.parametrize("capabilities", [{"resources": {}}, {"resources": {}, "tools": {}}])
async def test_the_newer_protocols_404_is_about_the_method(raw, connect, capabilities):
    """Here it has no templates, and perhaps no tools."""
    results = {
        "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": capabilities},
        "resources/list": {"resources": [{"uri": "notes://today", "name": "today"}]},
    } | ({"tools/list": {"tools": []}} if "tools" in capabilities else {})
    usual = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    unknown = {"jsonrpc": "2.0", "id": None, "error": {"code": -32601, "message": "No such"}}

    def script(seen):
        if seen.method in results:
            return result(seen, usual | results[seen.method])
        return whole(404, "content-type: application/json", body=json.dumps(unknown).encode())

    toolset = connect({"url": (await raw(script)).url})
    assert [tool.name for tool in await toolset.list_tools()] == ["list_resources", "read_resource"]
    assert "notes://today" in await call(toolset, "list_resources")


async def test_a_cancelled_call_does_not_wait_for_the_server_to_hear_of_it(raw, connect, caplog):
    slow = ("tools/call", "notifications/cancelled")
    server = await raw(lambda seen: SILENCE if seen.method in slow else None)
    calling = asyncio.create_task(call(connect({"url": server.url}), "it"))
    await until(lambda: server.seen("tools/call"))
    calling.cancel()
    await asyncio.wait([calling])
    await until(lambda: server.seen("notifications/cancelled"))
    (sent,), (notice,) = map(server.seen, slow)
    assert notice.message["params"]["requestId"] == sent.message["id"]
    assert "gave up" not in caplog.text


@pytest.mark.parametrize("flags", [[], ["--legacy"]])
async def test_a_cancelled_call_stops_its_tool(server, connect, flags):
    calling = asyncio.create_task(call(connect(await server.http(*flags)), "sleep"))
    await until(lambda: server.seen("call"))
    calling.cancel()
    await until(lambda: server.seen("cancel"))


async def test_one_odd_tool_does_not_spoil_the_list(raw, connect):
    tools = [{"name": "it"}, {"title": "nameless"}, {"name": "odd", "inputSchema": 3}]
    server = await raw(on("tools/list", lambda seen: result(seen, {"tools": tools})))
    assert [tool.name for tool in await connect({"url": server.url}).list_tools()] == ["it"]


async def test_half_a_character_is_mended(raw, connect):
    cut = {"content": [{"type": "text", "text": "cut \ud83d"}]}
    server = await raw(on("tools/call", lambda seen: result(seen, cut)))
    assert await call(connect({"url": server.url}), "it") == "cut \ufffd"


class RawSseServer(RawServer):
    """The same on the old transport, where answers go down the latest stream."""

    def say(self, data):
        self._stream.write(b"data: %b\n\n" % data)

    def _usual(self, seen):
        if seen.verb == "GET":
            self._stream = self._writers[-1]
            return STREAM.replace(b"OK", b"Stays open") + b"event: endpoint\ndata: /post\n\n"
        if "id" in seen.message:
            self.say(super()._usual(seen).partition(b"\r\n\r\n")[2])
        return whole(202)


@pytest.mark.parametrize("kind", ["http", "sse"])
@pytest.mark.parametrize(
    ("status", "words"),
    [
        (403, "refused the call: it answered HTTP 403: it refused the credential.$"),
        (413, "refused the call: it answered HTTP 413: the message is too large for it.$"),
        (429, "refused the call: it answered HTTP 429.$"),
        (408, "may have run"),
        (502, "may have run"),
    ],
)
async def test_the_model_can_tell_a_refused_call_from_a_lost_one(connect, kind, status, words):
    server_kind = RawSseServer if kind == "sse" else RawServer
    async with server_kind(on("tools/call", whole(status))) as server:
        with pytest.raises(ToolError, match=words):
            await call(connect({"url": server.url, "type": kind}), "it")
        assert len(server.seen("tools/call")) == 1


@pytest.mark.parametrize("failure", [whole(413), whole(429), HANG_UP], ids=["413", "429", "cut"])
async def test_on_the_old_transport_one_failed_post_spares_the_other_calls(connect, failure):
    answers = [whole(202), failure]
    script = on("tools/call", lambda seen: answers.pop(0) if answers else None)
    async with RawSseServer(script) as server:
        toolset = connect({"url": server.url, "type": "sse"})
        waiting = asyncio.create_task(call(toolset, "it"))
        await until(lambda: server.seen("tools/call"))
        with pytest.raises(ToolError):
            await call(toolset, "it")
        assert await call(toolset, "it") == "done"
        assert len(server.seen("initialize")) == 1
        server.say(server.seen("tools/call")[0].answer(DONE))
        assert await waiting == "done"


async def test_on_the_old_transport_a_forgotten_session_is_replaced(connect):
    answers = [whole(404)]
    script = on("tools/call", lambda seen: answers.pop() if answers else None)
    async with RawSseServer(script) as server:
        toolset = connect({"url": server.url, "type": "sse"})
        with pytest.raises(ToolError):
            await call(toolset, "it")
        assert await call(toolset, "it") == "done"
        assert len(server.seen("initialize")) == 2
