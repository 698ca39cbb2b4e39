"""A client of `/mcp` that shows what is on the wire, in the old protocol and in the new."""

import asyncio
import itertools
import json
from contextlib import asynccontextmanager

from mcp_types import methods

from tests.support.gateway import eventually

OLD, NEW = "2025-11-25", "2026-07-28"
META = "io.modelcontextprotocol/"


class McpCaller:
    """Each result that it returns has been checked against the schema of its version."""

    def __init__(self, gateway, profile="helper", version=OLD, key=None):
        self.gateway = gateway
        self.path = f"/mcp/{profile}"
        self.version = version
        self.headers = {
            "accept": "application/json, text/event-stream",
            "mcp-protocol-version": version,
            **({"authorization": f"Bearer {key}"} if key else {}),
        }
        self._ids = itertools.count(1)

    async def connect(self):
        if self.version == NEW:
            self.introduction = await self.result("server/discover")
            return self
        client = {"name": "test", "version": "1"}
        asked = {"protocolVersion": self.version, "capabilities": {}, "clientInfo": client}
        response = await self.post("initialize", asked)
        self.headers["mcp-session-id"] = response.headers["mcp-session-id"]
        self.introduction = response.json()["result"]
        assert (await self.notify("initialized")).status_code == 202
        return self

    def request(self, method, params=None, *, id=None, headers=None):
        params, own = dict(params or {}), dict(self.headers)
        if self.version == NEW:
            meta = {f"{META}protocolVersion": NEW, f"{META}clientCapabilities": {}}
            params["_meta"] = meta | params.get("_meta", {})
            own |= {"mcp-method": method, "mcp-name": params.get("name", "none")}
        body = {"jsonrpc": "2.0", "id": id or next(self._ids), "method": method, "params": params}
        return {"url": self.path, "json": body, "headers": own | (headers or {})}

    async def post(self, method, params=None, **options):
        return await self.gateway.http.post(**self.request(method, params, **options))

    async def notify(self, name, **params):
        body = {"jsonrpc": "2.0", "method": f"notifications/{name}", "params": params}
        return await self.gateway.http.post(self.path, json=body, headers=self.headers)

    async def result(self, method, params=None):
        response = await self.post(method, params)
        reply = messages(response)[-1]
        assert response.status_code == 200 and "result" in reply, reply
        methods.validate_server_result(method, self.version, reply["result"])
        return reply["result"]

    async def tools(self):
        return {tool["name"]: tool for tool in (await self.result("tools/list"))["tools"]}

    async def call(self, tool, /, **arguments):
        return await self.result("tools/call", {"name": tool, "arguments": arguments})

    async def text(self, tool, /, **arguments):
        return "\n".join(item["text"] for item in (await self.call(tool, **arguments))["content"])

    def calling(self, tool, arguments=None, *, id=None):
        """`async with caller.calling(…) as heard` makes a call that asks for progress."""
        params = {"name": tool, "arguments": arguments, "_meta": {"progressToken": "mine"}}
        return self._hearing("POST", **self.request("tools/call", params, id=id))

    def listening(self):
        if self.version != NEW:
            return self._hearing("GET", url=self.path, headers=self.headers)
        params = {"notifications": {"toolsListChanged": True, "promptsListChanged": True}}
        return self._hearing("POST", **self.request("subscriptions/listen", params, id="sub"))

    @asynccontextmanager
    async def _hearing(self, method, **request):
        """A list that fills with a stream's messages, and then with None. Leaving hangs up."""
        heard = []

        async def read(response):
            async for line in response.aiter_lines():
                heard.extend([json.loads(line[6:])] if line.startswith("data: ") else [])
            heard.append(None)

        async with self.gateway.http.stream(method, **request) as response:
            assert response.headers["content-type"].startswith("text/event-stream")
            reader = asyncio.create_task(read(response))
            try:
                yield heard
            finally:
                reader.cancel()
                await asyncio.gather(reader, return_exceptions=True)


def messages(response):
    if response.headers["content-type"] == "application/json":
        return [response.json()]
    lines = response.text.split("\n")
    return [json.loads(line[6:]) for line in lines if line.startswith("data: ")]


async def waiting(gateway):
    """The one approval, once there is one."""

    async def listed():
        return (await gateway.http.get("/approvals")).json()["data"]

    [approval] = await eventually(listed, timeout=60)
    return approval


async def decide(gateway, decision="approve", **fields):
    path = f"/approvals/{(await waiting(gateway))['id']}"
    (await gateway.http.post(path, json={"decision": decision, **fields})).raise_for_status()
