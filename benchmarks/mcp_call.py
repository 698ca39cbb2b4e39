"""What a call through `/mcp` adds: `python -m benchmarks.mcp_call`."""

import json
import statistics
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from benchmarks import other_tool_servers
from benchmarks.gateways import KEY, LOOP_PROFILE, TOOL_PROFILE, Site, agentpier
from benchmarks.load import Call, Pool, http_message
from benchmarks.ports import free_port
from benchmarks.processes import LOAD_CORE, ROOT, Process
from benchmarks.results import markdown, number
from benchmarks.tool_server import ARGUMENTS, RESULT, tool_server

_VERSIONS = ("2025-11-25", "2026-07-28")
_WARM_UPS, _CALLS = 200, 2000


def tool_call(server: Process, path: str, version: str, key: str = KEY) -> Call:
    params: dict[str, object] = {"name": "add", "arguments": ARGUMENTS}
    headers = {
        "authorization": f"Bearer {key}",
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


def guarded_server(directory: Path) -> Process:
    port = free_port()
    command = [sys.executable, "-m", other_tool_servers.__name__, port]
    return Process(command, directory, port, core=LOAD_CORE, variables={"PYTHONPATH": str(ROOT)})


def other_settings(guarded: Process) -> dict[str, object]:
    servers = {
        "oauth": {"url": f"{guarded.url}/mcp", "oauth": {"client_id": "benchmark"}},
        "stdio": {"command": sys.executable, "args": ["-P", other_tool_servers.__file__]},
    }
    return {"mcp_servers": servers, "profiles": {name: {"tools": [name]} for name in servers}}


def sign_in(gateway: Process) -> None:
    with httpx.Client(follow_redirects=True, trust_env=False, timeout=60) as http:
        asked, key = {"server": "oauth"}, {"authorization": f"Bearer {KEY}"}
        link = http.post(f"{gateway.url}/sign-ins", json=asked, headers=key).json()["url"]
        http.get(link).raise_for_status()


def main(directory: Path) -> None:
    with (
        tool_server(directory / "tools") as tools,
        tool_server(directory / "stateless", is_stateless=True) as stateless,
        agentpier(Site(directory / "gateway", tools.url, f"{tools.url}/mcp")) as gateway,
        guarded_server(directory / "guarded") as guarded,
        agentpier(Site(directory / "second", tools.url), other_settings(guarded)) as second,
    ):
        sign_in(second)
        with_token = tool_call(guarded, "/mcp", _VERSIONS[-1], other_tool_servers.TOKEN)
        direct = tool_call(tools, "/mcp", _VERSIONS[-1])
        kinds = [
            ("A Python tool", gateway, f"/mcp/{LOOP_PROFILE}", None),
            ("An HTTP server's tool", gateway, f"/mcp/{TOOL_PROFILE}", direct),
            ("The same, with a sign-in", second, "/mcp/oauth", with_token),
            ("A stdio server's tool, its own time included", second, "/mcp/stdio", None),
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
