"""deploy/nginx.conf in a real nginx, in front of two real gateways."""

import asyncio
import json
import socket
import struct
import subprocess
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import httpx
from websockets.asyncio.client import connect

from benchmarks.ports import free_port
from tests.support.gateway import eventually, openai_env, user
from tests.support.outside import ROOT, clean_environment, program
from tests.support.process import GatewayProcess, serving
from tests.support.upstream import Reply
from tests.support.valkey import valkey  # noqa: F401

ADMIN = "made-up-admin-key-0123456789"
HOSTS = ("127.0.0.1", "127.0.0.2")
TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


class Names(asyncio.DatagramProtocol):
    """Answers as Docker's DNS does for a service: with the address of each replica."""

    def connection_made(self, transport):
        self.transport = transport

    def datagram_received(self, query, sender):
        head = query[:2] + struct.pack(">5H", 0x8180, 1, len(HOSTS), 0, 0)
        record = struct.pack(">3HIH", 0xC00C, 1, 1, 600, 4)
        records = b"".join(record + socket.inet_aton(host) for host in HOSTS)
        self.transport.sendto(head + query[12:] + records, sender)


@asynccontextmanager
async def nginx(directory, replicas_port):
    """Only addresses and paths differ from the shipped file."""
    executable = program("nginx")  # This may skip the test, so nothing is open yet.
    loop, port = asyncio.get_running_loop(), free_port()
    names, _ = await loop.create_datagram_endpoint(Names, local_addr=("127.0.0.1", 0))
    site = (ROOT / "deploy/nginx.conf").read_text()
    for shipped, local in {
        "listen 8000": f"listen 127.0.0.1:{port}",
        "127.0.0.11": f"127.0.0.1:{names.get_extra_info('sockname')[1]}",
        "gateway:8000": f"gateway:{replicas_port}",
        "/var/log/nginx/access.log": "access.log",
    }.items():
        assert shipped in site
        site = site.replace(shipped, local)
    paths = "".join(f"{kind}_temp_path {kind};" for kind in TEMPORARY)
    main = "daemon off; master_process off; pid pid; events {}"
    directory.mkdir()
    (directory / "nginx.conf").write_text(f"{main} http {{ access_log off; {paths} {site} }}")
    command = [executable, "-p", directory, "-c", "nginx.conf", "-e", "stderr"]
    proxy = GatewayProcess(directory)
    proxy.clients(f"http://127.0.0.1:{port}", ADMIN)

    async def is_up():
        with suppress(httpx.TransportError):
            return (await proxy.http.get("/readyz")).is_success

    with subprocess.Popen(command, env=clean_environment(directory)) as process:
        try:
            async with proxy.openai, proxy.http:
                await eventually(is_up)
                yield proxy
        finally:
            process.kill()
            names.close()


async def test_two_replicas_behind_nginx_are_one_server(tmp_path, upstream, valkey):  # noqa: F811
    env = {**openai_env(upstream), "AP_VALKEY_URL": valkey.url, "AP_API_KEY": ADMIN}
    port = free_port()
    upstream.default = Reply("Hello there")
    async with AsyncExitStack() as stack:
        first, second = [
            await stack.enter_async_context(
                serving(tmp_path / host, env=env, arguments=("--host", host, "--port", str(port)))
            )
            for host in HOSTS
        ]
        proxy = await stack.enter_async_context(nginx(tmp_path / "nginx", port))

        # Runs go to both replicas, and one subscriber hears of them all as they happen.
        async with proxy.subscribe(types="agent.conversation.end") as ended:
            for _ in range(30):
                await proxy.chat()
            await eventually(lambda: len(ended) == 30)
        assert all([await replica.samples("agentpier_runs_total") for replica in (first, second)])

        # Words arrive while the answer is being written, and hanging up reaches the provider.
        upstream.script(Reply("word " * 3000, pace=0.2))
        create = proxy.openai.chat.completions.create
        async with await create(model="auto", messages=user("Hi"), stream=True) as chunks:
            await asyncio.wait_for(anext(chunks), 20)
        await asyncio.wait_for(upstream.abandoned.wait(), 20)

        # Large bodies and a browser's own Origin get through, and tickets stay out of the log.
        assert (await proxy.post(prompt="x" * 3_000_000, headers={"origin": proxy.url})).is_success
        too_large = await proxy.post(prompt="x" * 33 * 2**20)
        assert too_large.json()["error"]["code"] == "request_too_large"
        await proxy.http.get("/events?ticket=hush&after=never")
        log = proxy.directory / "access.log"
        await eventually(lambda: log.read_text().count('"/events"') == 2)
        assert "hush" not in log.read_text()

        async with proxy.openai.responses.connect() as socket_:
            await socket_.response.create(model="auto", input="Hi")
            assert (await socket_.recv()).type == "response.created"

        # The dashboard's socket carries a request, and comes with a browser's Origin.
        address = f"ws{proxy.url.removeprefix('http')}/dashboard/stream"
        async with connect(address, origin=proxy.url, proxy=None) as socket_:
            headers = {"authorization": f"Bearer {ADMIN}"}
            await socket_.send(json.dumps({"path": "events", "headers": headers, "size": 0}))
            assert json.loads(await socket_.recv())["status"] == 200

        first.process.kill()
        await first.exited()
        assert {(await proxy.post()).status_code for _ in range(20)} == {200}
