"""/mcp before the conformance suite, the official SDKs, Claude Code and a load balancer."""

import asyncio
import json
import subprocess
from contextlib import asynccontextmanager, suppress

import httpx
import httpx2
import pytest
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client

from benchmarks.ports import free_port
from tests.support.claude import Claude, results
from tests.support.coding_agents import ClaudeCode
from tests.support.conformance import conformance, node
from tests.support.gateway import eventually
from tests.support.mcp_caller import NEW, OLD, decide, waiting
from tests.support.mcp_showcase import RESULTS, SHOWCASE
from tests.support.outside import clean_environment, program
from tests.support.process import GatewayProcess
from tests.support.upstream import KEY, Call, Reply
from tests.support.valkey import valkey  # noqa: F401

ADMIN = "made-up-admin-key-0123456789"
ENV = {"AP_API_KEY": ADMIN, "AP_PING_INTERVAL": "0.2"}
CONFIG = {
    "mcp_servers": {"show": SHOWCASE},
    "profiles": {"helper": {"tools": ["show.*"], "approve": ["show.weather"]}},
    "keys": {"ann": {"key": "ann-key"}},
}
# The suite's other scenarios are for logging, completions, resources, prompts, sampling and
# elicitation. The gateway advertises none of those, which the test checks.
SCENARIOS = [
    *("server-initialize", "ping", "tools-list", "json-schema-2020-12"),
    *(f"tools-call-{kind}" for kind in ("simple-text", "image", "audio", "embedded-resource")),
    *(f"tools-call-{kind}" for kind in ("mixed-content", "error", "with-progress")),
    *("server-sse-polling", "server-sse-multiple-streams", "dns-rebinding-protection"),
]


async def test_the_conformance_suite(start, tmp_path):
    gateway = await start({key: CONFIG[key] for key in ("mcp_servers", "profiles")})
    url = f"{gateway.url}/mcp/helper"
    async with Client(url) as client:
        assert list(client.server_capabilities.model_dump(exclude_none=True)) == ["tools"]
    _, checks = await conformance("server", "--url", url, "--suite", "all", home=tmp_path)
    for scenario in SCENARIOS:
        [found] = [each for name, each in checks.items() if name.startswith(f"server-{scenario}-2")]
        assert found and [c for c in found if c["status"] not in ("SUCCESS", "INFO")] == []


@asynccontextmanager
async def python_client(url, mode, **options):
    async with httpx2.AsyncClient(headers={"authorization": "Bearer ann-key"}, timeout=60) as http:
        transport = streamable_http_client(f"{url}/mcp/helper", http_client=http)
        async with Client(transport, mode=mode, **options) as client:
            yield client


async def call_with_approval(client, gateway):
    heard = []

    async def hear(progress, total, message):
        heard.append(message)

    await client.list_tools()
    calling = asyncio.create_task(
        client.call_tool("weather", {"city": "Ås"}, progress_callback=hear)
    )
    await eventually(lambda: len(heard) > 1)
    assert "Waiting for approval" in heard[0] and not calling.done()
    await decide(gateway)
    assert (await calling).structured_content == RESULTS["weather"]["structuredContent"]


@pytest.mark.parametrize(("mode", "version"), [("legacy", OLD), ("auto", NEW)])
async def test_the_python_sdk_waits_for_approval(start, mode, version):
    gateway = await start(CONFIG, ENV)
    async with python_client(gateway.url, mode) as client:
        assert client.protocol_version == version
        await call_with_approval(client, gateway)


@pytest.mark.parametrize(("generation", "version"), [(1, OLD), (2, NEW)])
async def test_the_typescript_sdk_waits_for_approval(start, tmp_path, generation, version):
    gateway = await start(CONFIG, ENV)
    arguments = (generation, f"{gateway.url}/mcp/helper", "ann-key", "weather")
    calling = asyncio.create_task(node("call.js", *arguments, home=tmp_path))
    await waiting(gateway)
    await asyncio.wait([calling], timeout=2.2)
    await decide(gateway)
    finished = await calling
    assert finished.code == 0, finished.output
    seen = json.loads(finished.output)
    assert (seen["version"], seen["errors"]) == (version, [])
    assert "Waiting for approval" in seen["progress"][1]
    assert seen["result"]["content"] == RESULTS["weather"]["content"]


async def test_claude_code_waits_for_approval(start, tmp_path):
    gateway = await start(CONFIG, ENV)
    async with Claude() as model:
        model.script(Reply(calls=[Call("mcp__helper__weather", {"city": "Oslo"})]), Reply("Mild."))
        variables = {"ANTHROPIC_BASE_URL": model.base_url, "ANTHROPIC_API_KEY": KEY}
        agent = ClaudeCode(tmp_path / "home", variables | {"AGENTPIER_KEY": "ann-key"})
        await agent.connect(gateway, "--mcp", "helper")
        asking = asyncio.create_task(agent.ask("How is the weather?"))
        approval = await waiting(gateway)
        assert (approval["key"], approval["arguments"]) == ("ann", {"city": "Oslo"})
        await decide(gateway)
        ended = await asking
    assert (ended.code, ended.out.strip()) == (0, "Mild."), ended.err
    assert '"degrees":12' in results(model.last)[0]


@asynccontextmanager
async def round_robin(directory, gateways):
    """Nginx with its defaults, which include buffering and HTTP/1.0 towards the replicas."""
    executable, port = program("nginx"), free_port()
    servers = "".join(f"server {gateway.url.removeprefix('http://')};" for gateway in gateways)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    directory.mkdir()
    (directory / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid pid; events {{}}
        http {{
            access_log off; {"".join(f"{kind}_temp_path {kind};" for kind in kinds)}
            upstream replicas {{ {servers} }}
            server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass http://replicas; }} }}
        }}""")
    proxy = GatewayProcess(directory)
    proxy.clients(f"http://127.0.0.1:{port}", ADMIN)

    async def is_up():
        with suppress(httpx.TransportError):
            return (await proxy.http.get("/healthz")).is_success

    command = [executable, "-p", directory, "-c", "nginx.conf", "-e", "stderr"]
    with subprocess.Popen(command, env=clean_environment(directory)) as process:
        try:
            async with proxy.openai, proxy.http:
                await eventually(is_up)
                yield proxy
        finally:
            process.kill()


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_two_replicas_behind_a_plain_load_balancer(start, tmp_path, valkey, mode):  # noqa: F811
    replicas = [await start(CONFIG, ENV | {"AP_VALKEY_URL": valkey.url}) for _ in range(2)]
    changed = asyncio.Event()

    async def on_message(message):
        if isinstance(message, types.ToolListChangedNotification):
            changed.set()

    def events(kind):
        return [event for replica in replicas for event in replica.events_of(kind)]

    async with (
        round_robin(tmp_path / "nginx", replicas) as proxy,
        python_client(proxy.url, mode, message_handler=on_message) as client,
    ):
        for _ in range(4):
            assert not (await client.call_tool("test_simple_text", {})).is_error
        assert all(replica.events_of("agent.tool.end") for replica in replicas)
        await call_with_approval(client, proxy)

        # Nothing else goes through the proxy in between, so the cancel goes to the other replica.
        calling = asyncio.create_task(client.call_tool("weather", {}))
        await eventually(lambda: len(events("agent.input.request")) == 2)
        calling.cancel()
        await eventually(lambda: events("agent.message.cancel"))
        assert (await proxy.http.get("/approvals")).json()["data"] == []

        async def change_the_tools():
            for replica in replicas:
                replica.write_config(CONFIG | {"profiles": {"helper": {"tools": ["clock.now"]}}})
                await replica.engine.rebuild()

        async with asyncio.timeout(20):
            if mode == "legacy":
                await change_the_tools()
                await changed.wait()
            else:
                async with client.listen(tools_list_changed=True) as changes:
                    await change_the_tools()
                    await anext(aiter(changes))
        assert [tool.name for tool in (await client.list_tools()).tools] == ["now"]
