"""What a call through `/mcp` adds: `python -m benchmarks.mcp_call`."""

import json
import statistics
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.gateways import KEY, LOOP_PROFILE, TOOL_PROFILE, Site, agentpier
from benchmarks.load import Call, Pool, http_message
from benchmarks.processes import Process
from benchmarks.results import markdown, number
from benchmarks.tool_server import ARGUMENTS, RESULT, tool_server

_VERSIONS = ("2025-11-25", "2026-07-28")
_WARM_UPS, _CALLS = 200, 2000


def tool_call(server: Process, path: str, version: str) -> Call:
    params: dict[str, object] = {"name": "add", "arguments": ARGUMENTS}
    headers = {
        "authorization": f"Bearer {KEY}",
        "accept": "application/json, text/event-stream",
        "content-type": "application/json",
        "mcp-protocol-version": version,
    }
    if version == _VERSIONS[-1]:
        own = {"protocolVersion": version, "clientCapabilities": {}}
        params["_meta"] = {f"io.modelcontextprotocol/{key}": value for key, value in own.items()}
        headers |= {"mcp-method": "tools/call", "mcp-name": "add"}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    message = http_message("POST", server.port, path, headers, body.encode())
    return Call(server.port, message, lambda answer: f'"{RESULT}"'.encode() in answer)


def measure(gateway: Process, call: Call, direct: Call | None) -> list[float]:
    """The median time that is added, and the gateway's CPU for a call, in microseconds."""
    with ExitStack() as stack:
        pools = [stack.enter_context(Pool(each, 1)) for each in (call, direct) if each]
        for pool in pools * _WARM_UPS:
            pool.ask()
        before = gateway.settled_cpu_seconds()
        for pool in pools * _CALLS:  # In turns, so that both meet the same noise.
            pool.ask()
        cpu = (gateway.settled_cpu_seconds() - before) / _CALLS
    through, *bare = (statistics.median(a.seconds for a in p.answers[_WARM_UPS:]) for p in pools)
    return [(through - sum(bare)) * 1e6, cpu * 1e6]


def main(directory: Path) -> None:
    with (
        tool_server(directory / "tools") as tools,
        tool_server(directory / "stateless", is_stateless=True) as stateless,
        agentpier(Site(directory / "gateway", tools.url, f"{tools.url}/mcp")) as gateway,
    ):
        direct = tool_call(tools, "/mcp", _VERSIONS[-1])
        kinds = [
            ("A Python tool", gateway, f"/mcp/{LOOP_PROFILE}", None),
            ("An HTTP server's tool", gateway, f"/mcp/{TOOL_PROFILE}", direct),
            ("The `mcp` package's server, by itself", stateless, "/mcp", None),
        ]
        rows = [
            [kind, version, *map(number, measure(server, tool_call(server, path, version), bare))]
            for kind, server, path, bare in kinds
            for version in _VERSIONS
        ]
    print(markdown(["Call", "Client's version", "Added, µs", "CPU, µs"], rows))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
