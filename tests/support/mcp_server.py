"""A real MCP server whose tools do what a test tells them to, faults included.

`ScriptedServer(tmp_path).stdio()` is an entry for `mcp_servers:`; so is `await server.http()`.
The tools are the public methods of `Tools`. Run as a program, this file is the server.
"""

import argparse
import asyncio
import gc
import inspect
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk"
    "YPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="
)
PAGE_SIZE = 5


class ScriptedServer:
    """The test's side: how to reach a server, and what it has seen."""

    def __init__(self, folder, name="server"):
        self._journal = Path(folder) / f"{name}.journal"
        self._journal.touch()
        self._process = None
        self._port = 0

    def stdio(self, *flags, **config):
        return {"command": sys.executable, "args": self._arguments(flags), **config}

    async def http(self, *flags, **config):
        """Start it, on the same port as before if it was stopped. The test must `stop` it."""
        from benchmarks.ports import free_port  # The server's process cannot import this.

        self._port = self._port or free_port()
        with socket.create_server(("127.0.0.1", self._port)) as listener:
            self._process = await asyncio.create_subprocess_exec(
                sys.executable,
                *self._arguments([*flags, f"--socket={listener.fileno()}"]),
                env={"HOME": str(self._journal.parent)},
                pass_fds=[listener.fileno()],
            )
        return {"url": f"http://127.0.0.1:{self._port}/mcp", **config}

    async def stop(self):
        if self._process is not None and self._process.returncode is None:
            self._process.kill()
            await self._process.wait()

    def seen(self, event):
        """The details of each `start` (a pid), `list`, `call` (a name), `cancel` or `signal`."""
        entries = map(json.loads, self._journal.read_text().split("\n")[:-1])
        return [detail for kind, detail in entries if kind == event]

    def _arguments(self, flags):
        return [__file__, f"--journal={self._journal}", *flags]


class Tools:
    """The server's side. A tool returns text, or a whole result."""

    def __init__(self, options):
        from mcp.server.subscriptions import InMemorySubscriptionBus

        self._options = options
        self._bus = InMemorySubscriptionBus()
        self._stdout = os.fdopen(os.dup(1), "wb")  # The SDK points descriptor 1 elsewhere.
        self._added = []
        self._http_fault = None
        self._forgotten = {}
        self._notes = {}

    async def echo(self, context, text: str = ""):
        return text

    async def note(self, context, text: str = ""):
        """Add to the notes of this process or HTTP session, and return them all."""
        headers = context.request.headers if context.request else {}
        notes = self._notes.setdefault(headers.get("mcp-session-id"), [])
        notes += [text.format(**headers)] if text else []
        return " ".join(notes)

    async def port(self, context):
        """The client's end of the HTTP connection."""
        return str(context.request.client.port)

    async def picture(self, context):
        image = {"type": "image", "data": PNG, "mimeType": "image/png"}
        return {"content": [{"type": "text", "text": "A dot."}, image]}

    async def fail(self, context, text: str = "It broke."):
        return {"content": [{"type": "text", "text": text}], "isError": True}

    async def sleep(self, context, seconds: float = 3600):
        try:
            await asyncio.sleep(seconds)
        except asyncio.CancelledError:
            self._note("cancel", "sleep")
            raise
        return "awake"

    async def block(self, context, seconds: float = 3600):
        time.sleep(seconds)
        return "unblocked"

    async def count(self, context, steps: int = 3):
        for step in range(1, steps + 1):
            await context.session.report_progress(step, steps, f"step {step}")
        return "counted"

    async def add_tool(self, context, name: str):
        from mcp.server.subscriptions import ToolsListChanged

        self._added.append(name)
        if self._options.legacy:
            await context.session.send_tool_list_changed()
        else:
            await self._bus.publish(ToolsListChanged())
        return "added"

    async def environment(self, context):
        return json.dumps(dict(os.environ))

    async def crash(self, context, last_words: str = ""):
        os.write(2, last_words.encode())
        os._exit(3)

    async def spawn(self, context):
        """Start a grandchild that ignores SIGTERM and holds this process's pipes open."""
        command = ["/bin/sh", "-c", "trap '' TERM; exec sleep 600"]
        return str(subprocess.Popen(command, stdout=self._stdout).pid)

    async def write(self, context, text: str, times: int = 1, stream: str = "stdout"):
        """Write outside the protocol."""
        file = self._stdout if stream == "stdout" else sys.stderr.buffer
        for _ in range(times):
            file.write(text.encode())
        file.flush()
        return "written"

    async def forget(self, context, status: int = 404):
        self._forgotten[context.request.headers["mcp-session-id"]] = status
        return "forgotten"

    async def spoil(self, context, media_type: str, text: str, times: int = 1, status: int = 200):
        """Answer the next call over HTTP with this body."""
        self._http_fault = (status, media_type, text, times)
        return "armed"

    def _note(self, event, detail):
        with self._options.journal.open("a") as journal:
            journal.write(json.dumps([event, detail]) + "\n")

    async def _list(self, context, params):
        from mcp import types

        start = int(params.cursor) if params and params.cursor else 0
        if start == 0:
            self._note("list", None)
        names = [name for name in vars(Tools) if not name.startswith("_")] + self._added
        end = start + PAGE_SIZE
        tools = [
            types.Tool(name=name, description=f"The {name} tool.", input_schema=self._schema(name))
            for name in names[start:end]
        ]
        for tool in tools:
            if tool.name == "echo":
                tool.annotations = types.ToolAnnotations(title="Echo", read_only_hint=True)
            if tool.name.startswith("task_"):
                tool.execution = types.ToolExecution(task_support="required")
        more = end < len(names) or self._options.endless_list
        return types.ListToolsResult(tools=tools, next_cursor=str(end) if more else None)

    def _schema(self, name):
        kinds = {str: "string", int: "integer", float: "number"}
        _, *parameters = inspect.signature(getattr(self, name, self.echo)).parameters.values()
        return {
            "type": "object",
            "properties": {each.name: {"type": kinds[each.annotation]} for each in parameters},
            "required": [each.name for each in parameters if each.default is each.empty],
        }

    async def _call(self, context, params):
        from mcp import MCPError, types

        self._note("call", params.name)
        if not hasattr(self, params.name):
            raise MCPError(types.INVALID_PARAMS, f"Unknown tool: {params.name}")
        result = await getattr(self, params.name)(context, **(params.arguments or {}))
        if isinstance(result, str):
            result = {"content": [{"type": "text", "text": result}]}
        return types.CallToolResult.model_validate(result)


async def _serve_stdio(server, options):
    from mcp.server import NotificationOptions
    from mcp.server.stdio import stdio_server

    async with stdio_server() as streams:
        notifications = NotificationOptions(tools_changed=True)
        await server.run(*streams, server.create_initialization_options(notifications))
    if options.stubborn:
        await asyncio.sleep(600)


async def _serve_http(server, tools, options):
    import uvicorn
    from starlette.datastructures import Headers
    from starlette.responses import Response, StreamingResponse

    inner = server.streamable_http_app(json_response=options.json)

    async def app(scope, receive, send):
        headers = Headers(raw=scope.get("headers", []))
        answer = inner
        if scope["type"] != "http":
            pass
        elif options.token and headers.get("authorization") != f"Bearer {options.token}":
            answer = Response(status_code=401)
        elif options.legacy and headers.get("mcp-method") == "server/discover":
            answer = Response(status_code=400)
        elif status := tools._forgotten.get(headers.get("mcp-session-id")):
            answer = Response(status_code=status)
        elif tools._http_fault and headers.get("mcp-method") == "tools/call":
            (status, media_type, text, times), tools._http_fault = tools._http_fault, None
            answer = StreamingResponse((text for _ in range(times)), status, media_type=media_type)
        await answer(scope, receive, send)

    listener = socket.socket(fileno=options.socket)
    await uvicorn.Server(uvicorn.Config(app, timeout_keep_alive=600, log_level="critical")).serve(
        [listener]
    )


def _refuse_discovery():
    request = json.loads(sys.stdin.buffer.raw.readline())
    error = {"code": -32601, "message": "Method not found"}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": error}), flush=True)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--journal", type=Path, required=True)
    parser.add_argument("--socket", type=int, help="serve HTTP on this descriptor")
    parser.add_argument("--token", help="require this bearer token")
    parser.add_argument("--json", action="store_true", help="answer with JSON, not events")
    parser.add_argument("--legacy", action="store_true", help="speak only the older protocol")
    parser.add_argument("--stubborn", action="store_true", help="outlive stdin and SIGTERM")
    parser.add_argument("--endless-list", action="store_true")
    options = parser.parse_args()

    gc.set_threshold(200_000)  # Or a fifth of the SDK's import goes on looking for garbage.
    from mcp.server import Server
    from mcp.server.subscriptions import ListenHandler

    tools = Tools(options)
    tools._note("start", os.getpid())
    if options.stubborn:
        signal.signal(signal.SIGTERM, lambda *_: tools._note("signal", "TERM"))
    server = Server(
        "scripted",
        on_list_tools=tools._list,
        on_call_tool=tools._call,
        on_subscriptions_listen=ListenHandler(tools._bus),
    )
    if options.socket is not None:
        asyncio.run(_serve_http(server, tools, options))
    else:
        if options.legacy:
            _refuse_discovery()
        asyncio.run(_serve_stdio(server, options))


if __name__ == "__main__":
    main()
