"""An MCP server with one trivial tool, and the time that a bare call to it takes."""

import sys
import time
from pathlib import Path

import uvloop
from mcp import Client
from mcp.server import MCPServer

from benchmarks.ports import free_port
from benchmarks.processes import LOAD_CORE, LOOPBACK, ROOT, BenchmarkError, Process

ARGUMENTS = {"a": 17, "b": 25}
RESULT = "42"


async def add(a: int, b: int) -> str:
    """Add two numbers."""
    return str(a + b)


def tool_server(directory: Path, *, is_stateless: bool = False) -> Process:
    """It speaks HTTP, at /mcp: over stdio, a gateway might start it anew for each call.

    A stateless one needs no handshake, and answers with streams so that it could send progress.
    """
    port = free_port()
    command = [sys.executable, "-m", "benchmarks.tool_server", port, *["stateless"] * is_stateless]
    return Process(command, directory, port, core=LOAD_CORE, variables={"PYTHONPATH": str(ROOT)})


def bare_calls(url: str, seconds: float) -> list[float]:
    """The seconds that each call takes with the official client, on an open connection."""
    return uvloop.run(_bare_calls(url, seconds))


async def _bare_calls(url: str, seconds: float) -> list[float]:
    times: list[float] = []
    async with Client(url) as client:
        end = time.monotonic() + seconds
        while (start := time.monotonic()) < end:
            result = await client.call_tool("add", ARGUMENTS)
            times.append(time.monotonic() - start)
            if result.is_error:
                raise BenchmarkError(f"The tool failed: {result.content}")
    return times


if __name__ == "__main__":
    server = MCPServer("sums", log_level="WARNING")
    server.add_tool(add, structured_output=False)
    is_stateless = "stateless" in sys.argv
    server.run(
        "streamable-http",
        host=LOOPBACK,
        port=int(sys.argv[1]),
        stateless_http=is_stateless,
        json_response=not is_stateless,
    )
