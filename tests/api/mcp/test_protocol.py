"""What /mcp makes of requests that are odd, wrong or from the wrong place."""

from types import SimpleNamespace

import httpx
from fastapi import FastAPI
from hypothesis import given
from hypothesis import strategies as st

from agentpier import create_app
from agentpier.core.errors import InvalidRequest
from agentpier.formats.mcp.messages import read_request
from tests.support.mcp_caller import META, NEW, OLD, McpCaller


async def test_each_version_is_spoken(desk):
    gateway = await desk()
    for version in ("2024-11-05", "2025-03-26", "2025-06-18", OLD):
        caller = await McpCaller(gateway, version=version).connect()
        assert caller.introduction["protocolVersion"] == version
        assert await caller.result("ping") == {}
        kinds = [item["type"] for item in (await caller.call("draw"))["content"]]
        assert ("resource_link" in kinds) == (version >= "2025-06-18")
    future = await McpCaller(gateway, version="2099-01-01").post(
        "initialize", {"protocolVersion": "2099-01-01"}
    )
    assert future.json()["result"]["protocolVersion"] == OLD


async def test_a_fault_gets_the_protocols_own_error(desk):
    gateway = await desk(AP_MAX_BODY_MB="0.01")
    old, new = McpCaller(gateway), McpCaller(gateway, version=NEW)
    future = {"_meta": {f"{META}protocolVersion": "2099"}}
    header = {"mcp-protocol-version": "2099"}
    for sending, status, number in [
        (gateway.http.post(old.path, content=b"{"), 400, -32700),
        (gateway.http.post(old.path, json=[]), 400, -32600),
        (gateway.http.post(old.path, json={"id": 1, "method": "ping"}), 400, -32600),
        (old.post("ping", id=1.5), 400, -32600),
        (old.post("tools/call", {"name": "add", "arguments": []}), 200, -32602),
        (old.post("tools/list", {"cursor": "2"}), 200, -32602),
        (old.post("prompts/list"), 200, -32601),
        (old.post("ping", headers=header), 400, -32022),
        (old.post("tools/list", headers={"mcp-protocol-version": NEW}), 400, -32602),
        (new.post("ping"), 404, -32601),
        (new.post("tools/list", future, headers=header), 400, -32022),
        (new.post("tools/call", {"name": "add"}, headers={"mcp-name": "draw"}), 400, -32020),
        (new.post("tools/call", {"name": "add"}, headers={"mcp-method": "ping"}), 400, -32020),
        (old.post("tools/call", {"name": "x" * 20_000}), 413, -32600),
        (gateway.http.get("/mcp"), 404, -32600),
        (gateway.http.get(old.path), 405, -32600),
        (gateway.http.delete(old.path, headers={"mcp-session-id": "a"}), 405, -32600),
    ]:
        response = await sending
        assert (response.status_code, response.json()["error"]["code"]) == (status, number)
    assert not gateway.events_of("agent.tool.start")


async def test_other_hosts_and_origins_are_refused(start):
    config = {"profiles": {"a/b c": {"tools": ["clock.now"]}}}
    gateway = await start(config, {"AP_CORS_ORIGINS": "https://app.example"})
    caller = McpCaller(gateway, "a/b c/")
    for headers in ({"host": "evil.example"}, {"origin": "https://evil.example"}):
        assert (await caller.post("initialize", headers=headers)).status_code == 403
    allowed = await caller.post("initialize", headers={"origin": "https://app.example"})
    assert "mcp-session-id" in allowed.headers["access-control-expose-headers"]
    assert list(await caller.tools()) == ["now"]


async def test_auto_is_the_default_profile(desk):
    gateway = await desk(AP_MODEL="other")
    assert "now" in await McpCaller(gateway, "auto", key="ann-key").tools()
    assert (await McpCaller(gateway, "auto", key="bob-key").post("tools/list")).status_code == 403


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from([NEW, OLD, "", "=?base64?é?="]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["name", "_meta", "protocolVersion", f"{META}protocolVersion"]), inner
        )
    ),
)


@given(
    st.sampled_from(["initialize", "tools/call"]),
    VALUES,
    VALUES,
    st.dictionaries(st.sampled_from(["mcp-protocol-version", "mcp-name"]), VALUES.map(str)),
)
def test_any_message_is_read_or_refused(method, id, params, headers):
    body = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
    try:
        request = read_request(body, headers)
    except InvalidRequest:
        return
    assert request.id == id and request.version <= NEW


async def test_a_mounted_app_offers_the_tools_that_code_adds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gateway, app = create_app(), FastAPI()
    app.mount("/ai", gateway)

    def greet() -> str:
        return "Hello"

    transport = httpx.ASGITransport(app)
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost/ai") as http:
        caller = McpCaller(SimpleNamespace(http=http), "auto")
        try:
            assert await caller.tools() == {}
            gateway.state.engine.contributions.add_tools(greet)
            assert list(await caller.tools()) == ["greet"]
            assert await caller.text("greet") == "Hello"
        finally:
            await gateway.state.engine.aclose()
