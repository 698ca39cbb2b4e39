"""Several workers on one port, and the backup commands beside servers that are under load."""

import asyncio
import re
import signal
import sys
from asyncio.subprocess import PIPE
from collections import Counter

import httpx
import psutil
import pytest

from tests.support.detached import ADMIN, ANN, TOOLS, Site, calling, site
from tests.support.gateway import eventually, openai_env, user
from tests.support.outside import clean_environment
from tests.support.process import serving
from tests.support.upstream import Reply
from tests.support.valkey import valkey

__all__ = ["site", "valkey"]


async def command(directory, *arguments, **env):
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "agentpier", *arguments),
        cwd=directory,
        env=clean_environment(directory, **env),
        stdout=PIPE,
        stderr=PIPE,
    )
    out, err = await process.communicate()
    return process.returncode, (out + err).decode()


def workers_of(gateway):
    pids = map(int, re.findall(r"Worker (\d+) is serving", gateway.log))
    return [psutil.Process(pid) for pid in pids if is_running(pid)]


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def afresh(gateway, method, path, times=20, **options):
    """Each request has a connection of its own, so together they reach every worker."""
    headers = {"connection": "close"}
    return [
        await gateway.http.request(method, path, headers=headers, **options) for _ in range(times)
    ]


async def total(gateway, name):
    return sum(value for _, value in await gateway.samples(name))


@pytest.fixture
async def two(tmp_path, upstream, valkey):
    site = Site(tmp_path, upstream)
    upstream.default = Reply("Hello")
    env = openai_env(upstream) | {"AP_API_KEY": ADMIN, "AP_VALKEY_URL": valkey.url}
    config = site.config | {
        "webhooks": {"ops": {"url": f"{upstream.url}/hook", "events": ["key.budget.reached"]}}
    }
    files = {"kit.py": TOOLS.format(starts=str(tmp_path / "starts"))}
    arguments = ("--port", "0", "--workers", "2")
    async with serving(tmp_path / "gateway", config, env, files, arguments) as gateway:
        gateway.site, gateway.env = site, env
        await eventually(lambda: len(workers_of(gateway)) == 2)
        yield gateway


async def test_workers_act_as_one_server(two):
    port = httpx.URL(two.url).port
    clients = [await asyncio.open_connection("127.0.0.1", port) for _ in range(60)]

    def accepted():
        found = [(w.pid, c) for w in workers_of(two) for c in w.net_connections()]
        counts = Counter(pid for pid, c in found if c.laddr.port == port and c.raddr)
        return counts.total() == 60 and counts

    assert sorted((await eventually(accepted)).values())[-2] > 10
    for _, writer in clients:
        writer.close()
    await afresh(
        two, "POST", "/v1/chat/completions", json={"model": "gpt-4o", "messages": user("Hi")}
    )
    assert await total(two, "agentpier_runs_total") == 20
    assert await total(two, "agentpier_state_up") == 1
    assert len({answer.text for answer in await afresh(two, "GET", "/webhooks")}) == 1
    code, said = await command(
        two.directory, "serve", "--workers", "2", "--port", str(port), **two.env
    )
    assert code == 2 and "Cannot listen" in said

    async def models():
        return {"gpt-4.1" in answer.text for answer in await afresh(two, "GET", "/resolve")}

    (await two.http.put("/runtime/model", json={"model": "gpt-4.1"})).raise_for_status()
    assert await models() == {True}
    victim = workers_of(two)[0]
    victim.kill()
    await eventually(lambda: victim not in workers_of(two) and len(workers_of(two)) == 2)
    assert await models() == {True}
    assert await total(two, "agentpier_runs_total") == 20
    assert await total(two, "agentpier_run_duration_seconds_count") == 20
    assert await total(two, "agentpier_workers") == 2

    before = two.log.count("`auto` is")
    two.process.send_signal(signal.SIGHUP)
    await eventually(lambda: two.log.count("`auto` is") == before + 2)

    pids = [worker.pid for worker in workers_of(two)]
    two.process.kill()
    await eventually(lambda: not any(map(is_running, pids)))


async def test_a_worker_that_cannot_start_is_tried_less_and_less(two):
    (two.directory / "agentpier.yaml").write_text("profiles: 3\n")
    workers_of(two)[0].kill()
    await eventually(lambda: re.search(r"exited with 2. Another starts in [12] s", two.log))
    assert {answer.status_code for answer in await afresh(two, "GET", "/healthz")} == {200}
    code, said = await command(two.directory, "serve", "--workers", "2", "--port", "0", **two.env)
    assert code == 2 and "profiles" in said


async def test_sigterm_lets_runs_end(two, upstream):
    upstream.script(calling("act", "slow"), Reply("Done."))
    answer = asyncio.create_task(two.chat("helper"))
    await eventually(lambda: two.site.starts)
    processes = workers_of(two)
    for process in (two.process, *processes):  # As systemd does.
        process.send_signal(signal.SIGTERM)
    await eventually(lambda: "Runs under way (1)" in two.log)
    two.site.let_slow_tools_end()
    assert (await answer).choices[0].message.content == "Done."
    assert await two.exited() == 0
    assert not any(is_running(process.pid) for process in processes)


async def test_workers_say_that_they_need_valkey(tmp_path):
    code, said = await command(tmp_path, "serve", "--workers", "2", "--demo", "--port", "0")
    assert code == 2 and "AP_VALKEY_URL" in said


async def test_a_backup_under_load_adds_up(site, upstream, tmp_path):
    upstream.default = Reply("Hello")
    gateway, answered = await site.start(is_process=True), []

    async def load():
        while True:
            headers = {"authorization": f"Bearer {ANN}"}
            answered.append((await gateway.post("gpt-4o", headers=headers)).status_code)
            await asyncio.sleep(0.01)

    loading = asyncio.create_task(load())
    await eventually(lambda: len(answered) > 40)
    env = {"AP_VALKEY_URL": site.valkey.url} if site.valkey else {"AP_DATA_DIR": "data"}
    assert (await command(tmp_path, "backup", "saved", **env))[0] == 0
    assert (await command(tmp_path, "restore", "saved", **env))[0] == 0
    loading.cancel()
    assert set(answered) == {200}
    code, said = await command(tmp_path, "backup", "saved", **env)
    assert code == 1 and "--force" in said
    (row,) = (await gateway.http.get("/usage")).json()["data"]
    assert row["runs"] - len(answered) in (0, 1)

    (fresh := tmp_path / "fresh").mkdir()
    assert (await command(fresh, "restore", "../saved", AP_DATA_DIR="data"))[0] == 0
    async with Site(fresh, upstream).gateway() as restored:
        listed = (await restored.http.get("/runs?limit=1000")).json()["data"]
        (row,) = (await restored.http.get("/usage")).json()["data"]
        spent = (await restored.http.get("/usage/balance?key=ann")).json()["spent_usd"]
    assert row["runs"] == len(listed) >= 30
    assert row["cost_usd"] - 1e-6 < spent < row["cost_usd"] + 0.3  # Valkey saves spend first.
