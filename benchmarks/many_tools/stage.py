"""A real gateway between a scripted model and MCP servers that list the given tools."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Generator, Mapping
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from aiohttp import ClientSession, web

from benchmarks.gateways import AGENTPIER, KEY
from benchmarks.ports import free_port
from benchmarks.processes import GATEWAY_CORE, LOOPBACK, BenchmarkError, Process

Json = dict[str, Any]
Script = Generator[list[tuple[str, Json]], list[str], None]
"""Yields each turn's calls, and is sent their results."""


class Stage:
    def __init__(self, servers: Mapping[str, list[Json]], call: Callable[[str, Json], Any]) -> None:
        self.prompts: list[bytes] = []
        """The body of each request that the model got in the latest `play`."""
        self._servers = {name.replace(" ", "-"): tools for name, tools in servers.items()}
        self._call = call

    @asynccontextmanager
    async def running(
        self, profiles: Mapping[str, Json], embeddings: str | None
    ) -> AsyncIterator[None]:
        app = web.Application(client_max_size=1 << 26)
        app.router.add_post("/mcp/{name}", self._serve_tools)
        app.router.add_post("/v1/chat/completions", self._answer)
        runner, port = web.AppRunner(app), free_port()
        await runner.setup()
        await web.TCPSite(runner, LOOPBACK, port).start()
        url = f"http://{LOOPBACK}:{port}"
        shared = {"provider": "script", "model": "script", "tools": ["*"], "tool_timeout": 600}
        config = {
            "providers": {
                name: {"base_url": address, "api_key": KEY}
                for name, address in {"script": f"{url}/v1", "embedder": embeddings}.items()
                if address
            },
            "mcp_servers": {name: {"url": f"{url}/mcp/{name}"} for name in self._servers},
            "profiles": {name: shared | own for name, own in profiles.items()},
        }
        with TemporaryDirectory() as folder, ExitStack() as stack:
            Path(folder, "agentpier.yaml").write_text(json.dumps(config))
            port = free_port()
            command = [AGENTPIER, "serve", "--port", port]
            gateway = Process(command, Path(folder), port, core=GATEWAY_CORE)
            await asyncio.to_thread(stack.enter_context, gateway)
            async with ClientSession(gateway.url) as self._client:
                yield
            await asyncio.to_thread(stack.close)
        await runner.cleanup()

    async def play(self, profile: str, script: Script) -> list[Json]:
        """Run one request to its end, and return its events."""
        self._script, self.prompts = script, []
        body = {"model": profile, "messages": [{"role": "user", "content": "Do the job."}]}
        async with self._client.post("/v1/chat/completions", json=body) as response:
            if not response.ok or "x-agentpier-dropped-params" in response.headers:
                raise BenchmarkError(f"{response.headers}: {await response.text()}")
            run_id = response.headers["x-agentpier-run-id"]
        async with self._client.get(f"/runs/{run_id}") as response:
            events: list[Json] = (await response.json())["events"]
        return events

    async def _answer(self, request: web.Request) -> web.Response:
        self.prompts.append(await request.read())
        messages = json.loads(self.prompts[-1])["messages"]
        results = []
        while messages[-1]["role"] == "tool":
            results.insert(0, messages.pop()["content"])
        try:
            asked = self._script.send(results) if results else next(self._script)
        except StopIteration:
            choice = {"message": {"content": "Done."}, "finish_reason": "stop"}
        else:
            calls = [
                {
                    "id": f"call_{len(self.prompts)}_{number}",
                    "type": "function",
                    "function": {"name": name, "arguments": json.dumps(arguments)},
                }
                for number, (name, arguments) in enumerate(asked)
            ]
            choice = {"message": {"tool_calls": calls}, "finish_reason": "tool_calls"}
        return web.json_response({"choices": [choice]})

    async def _serve_tools(self, request: web.Request) -> web.Response:
        message = await request.json()
        if "id" not in message:
            return web.Response(status=202)
        name, params = request.match_info["name"], message.get("params", {})
        answer: Json = {"jsonrpc": "2.0", "id": message["id"]}
        match message["method"]:
            case "initialize":
                answer["result"] = {
                    "protocolVersion": "2025-06-18",
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": name, "version": "1"},
                }
            case "tools/list":
                answer["result"] = {"tools": self._servers[name]}
            case "tools/call":
                value = self._call(params["name"], params["arguments"])
                text = {"type": "text", "text": json.dumps(value, separators=(",", ":"))}
                answer["result"] = {"content": [text], "structuredContent": value}
            case _:
                answer["error"] = {"code": -32601, "message": "Method not found"}
        return web.json_response(answer)
