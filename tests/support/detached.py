"""A profile whose runs can be detached, with tools that leave a line in a file when they start."""

import json
from contextlib import AsyncExitStack

import openai
import pytest

from tests.support.gateway import eventually, openai_env, running
from tests.support.process import serving
from tests.support.upstream import Call, Reply
from tests.support.valkey import ValkeyServer

ADMIN, ANN, BOB = "admin-secret", "ann-secret", "bob-secret"
TOOLS = """
import asyncio
import os
import signal
from pathlib import Path

from agentpier import tool


def note(name, what):
    with Path({starts!r}).open("a") as file:
        file.write(f"{{name}} {{what}}\\n")


async def work(name, what):
    note(name, what)
    if what == "poison":
        os.kill(os.getpid(), signal.SIGKILL)
    while what == "slow" and not Path({starts!r} + ".go").exists():
        await asyncio.sleep(0.01)
    return f"{{name}} did {{what}}"


@tool
async def act(what: str) -> str:
    return await work("act", what)


@tool
async def risky(what: str) -> str:
    return await work("risky", what)


@tool(read_only=True)
async def look(what: str) -> str:
    return await work("look", what)
"""


def calling(name, what="it", text=""):
    return Reply(text, calls=[Call(name, {"what": what})])


class Site:
    """Starts gateways that share one store, one after the other or side by side."""

    def __init__(self, directory, upstream, valkey=None):
        self.directory = directory
        self.upstream = upstream
        self.valkey = valkey
        self.profile = {"model": "gpt-4o", "tools": ["kit.*"], "approve": ["kit.risky"]}
        self.ann = {"key": ANN}
        self.env = {}
        self.stack = AsyncExitStack()
        self._starts = directory / "starts"
        self._count = 0

    @property
    def starts(self):
        return self._starts.read_text().splitlines() if self._starts.exists() else []

    def let_slow_tools_end(self):
        self._starts.with_suffix(".go").touch()

    @property
    def config(self):
        return {
            "python_tools": ["kit.py"],
            "prices": {"gpt-4o": {"input": 1000, "output": 2000}},  # Each call costs two cents.
            "profiles": {
                "helper": self.profile,
                "steady": self.profile | {"on_disconnect": "continue"},
            },
            "keys": {"ann": self.ann, "bob": {"key": BOB}},
        }

    def gateway(self, *, is_process=False):
        self._count += 1
        env = openai_env(self.upstream) | {"AP_API_KEY": ADMIN} | self.env
        if self.valkey:
            env["AP_VALKEY_URL"] = self.valkey.url
        else:
            env["AP_DATA_DIR"] = str(self.directory / "data")
        files = {"kit.py": TOOLS.format(starts=str(self._starts))}
        place = self.directory / f"gateway{self._count}"
        return (serving if is_process else running)(place, self.config, env, files)

    async def start(self, **options):
        return await self.stack.enter_async_context(self.gateway(**options))

    async def pair(self):
        """Two replicas; on SQLite, the one process twice."""
        first = await self.start()
        return first, await self.start() if self.valkey else first


def as_key(gateway, key=ANN):
    return gateway.openai.with_options(api_key=key)


async def submit(gateway, key=ANN, **fields):
    fields = {"model": "helper", "input": "Go", "background": True, **fields}
    return await as_key(gateway, key).responses.create(**fields)


async def ended(gateway, response, key=ANN, timeout=60):
    async def look():
        found = await as_key(gateway, key).responses.retrieve(response.id)
        return found.status not in ("queued", "in_progress") and found

    return await eventually(look, timeout)


async def waiting(gateway, count=1):
    async def look():
        found = (await gateway.http.get("/approvals")).json()["data"]
        return len(found) == count and found

    return await eventually(look)


async def decide(gateway, approval, decision="approve", **fields):
    body = {"decision": decision, **fields}
    return (await gateway.http.post(f"/approvals/{approval['id']}", json=body)).raise_for_status()


async def events_of(gateway, response, key=ANN, **query):
    """As they are on the wire, where the SDK would raise at an `error`."""
    headers = {"authorization": f"Bearer {key}"}
    query = {"stream": "true", **query}
    answer = await gateway.http.get(f"/v1/responses/{response.id}", params=query, headers=headers)
    lines = answer.raise_for_status().text.splitlines()
    return [json.loads(line[6:]) for line in lines if line.startswith("data: ")]


async def record_of(gateway, response):
    return (await gateway.http.get(f"/runs/{response.id.replace('resp_', 'run_')}")).json()


async def charges(gateway):
    """What ann's balance, the usage sums and the runs say that she has spent, and her runs."""
    balance = (await gateway.http.get("/usage/balance", params={"key": "ann"})).json()
    (row,) = (await gateway.http.get("/usage", params={"group_by": "key"})).json()["data"]
    runs = (await gateway.http.get("/runs")).json()["data"]
    costs = [balance["spent_usd"], row["cost_usd"], sum(run.get("cost_usd", 0) for run in runs)]
    assert row["runs"] == len(runs)
    return {round(cost, 6) for cost in costs}, len(runs)


async def refusal(request):
    try:
        await request
    except openai.APIStatusError as error:
        return error.status_code, error.code
    raise AssertionError("It was not refused.")


@pytest.fixture(params=["sqlite", "valkey"])
async def site(request, tmp_path, upstream):
    """A test that is about one store only takes it with `indirect` parameters."""
    site = Site(tmp_path, upstream)
    async with site.stack:
        if request.param == "valkey":
            site.valkey = await site.stack.enter_async_context(ValkeyServer(tmp_path / "valkey"))
        yield site


on_sqlite = pytest.mark.parametrize("site", ["sqlite"], indirect=True)
on_valkey = pytest.mark.parametrize("site", ["valkey"], indirect=True)
