"""What 10,000 keys and a year of usage cost, on both stores: `python -m benchmarks.team`."""

import asyncio
import json
import random
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import httpx2

from agentpier.config.setup import Sources
from agentpier.state import usage
from agentpier.state.stores import open_state
from benchmarks.gateways import KEY, Site, agentpier
from benchmarks.load import closed_loop
from benchmarks.processes import LOOPBACK, BenchmarkError, Process
from benchmarks.replicas import valkey_server
from benchmarks.upstream import upstream
from benchmarks.work import SMALL, Client

KEYS = 10_000
SPENDERS, DAYS = 1000, 365
GROUPINGS = {"key,month": 13, "key,model,day": DAYS, "key,user,model,day": DAYS}
"""Each with about how many rows it has for a key."""


def admin_of(gateway: Process) -> httpx2.Client:
    headers = {"authorization": f"Bearer {KEY}"}
    return httpx2.Client(base_url=gateway.url, headers=headers, timeout=300, trust_env=False)


def key_figures(gateway: Process, http: httpx2.Client, prefix: str) -> str:
    made = [http.post("/keys", json={"name": f"{prefix}{n}"}) for n in range(9)]
    call = Client(gateway.port, {"authorization": f"Bearer {made[0].json()['key']}"}).plain(SMALL)
    costs = []
    for _ in range(5):
        before = gateway.settled_cpu_seconds()
        runs = len(closed_loop(call, 1))
        costs.append((gateway.settled_cpu_seconds() - before) / runs)
    reloads = [http.post("/runtime/rebuild") for _ in range(5)]
    listings = [http.get("/keys") for _ in range(5)]
    times = (
        median(answer.raise_for_status().elapsed.total_seconds() for answer in each)
        for each in (made, reloads, listings)
    )
    return " | ".join([f"{min(costs) * 1e6:.0f} µs", *(f"{each * 1e3:.1f} ms" for each in times)])


def measure_keys(store: str, site: Site, variables: dict[str, str]) -> None:
    with agentpier(site, {}, variables) as gateway, admin_of(gateway) as http:
        print(f"| {store} | 9 | {key_figures(gateway, http, 'first')} |", flush=True)
        for number in range(KEYS - 18):
            http.post("/keys", json={"name": f"key{number}", "rpm": 60}).raise_for_status()
        print(f"| {store} | {KEYS:,} | {key_figures(gateway, http, 'last')} |", flush=True)


def write_year(directory: Path) -> None:
    """Each key spends on each day. A replica carries these sums over to Valkey."""

    async def make_file() -> None:
        await (await open_state(Sources(directory, {}).read())).aclose()

    directory.mkdir()
    asyncio.run(make_file())
    chance, today = random.Random(1), int(time.time() // usage.DAY)
    with closing(sqlite3.connect(directory / ".agentpier" / "state.db")) as db, db:
        for day in range(today - DAYS, today):
            for number in range(SPENDERS):
                names = [f"model-{chance.randrange(5)}", "gpt-4o", f"user-{number}"]
                named = dict(zip(usage.DIMENSIONS, names, strict=True))
                named[usage.JOINT] = json.dumps(names, separators=(",", ":"))
                runs = chance.randrange(1, 200)
                sums = (runs, 0, runs * 4321, runs * 321, runs * chance.random() / 50, runs, 0)
                rows = [(each, day, f"key{number}", name, *sums) for each, name in named.items()]
                db.executemany(f"INSERT INTO usage VALUES ({','.join('?' * 11)})", rows)


def measure_usage(store: str, site: Site, variables: dict[str, str]) -> None:
    with agentpier(site, {}, variables) as gateway, admin_of(gateway) as http:
        while variables and "has been carried over" not in gateway.log.read_text():
            time.sleep(1)
        for group_by, rows in GROUPINGS.items():
            seconds, stalls = [], [0.0]
            for form in ("csv", "json"):
                with ThreadPoolExecutor(1) as thread:
                    query = {"group_by": group_by, "format": form}
                    export = thread.submit(http.get, "/usage", params=query)
                    while not export.done():
                        stalls.append(http.get("/healthz").elapsed.total_seconds())
                        time.sleep(0.02)
                answer = export.result().raise_for_status()
                if answer.content.count(b"key") < (rows - 1) * SPENDERS:
                    raise BenchmarkError(f"Rows are missing from the export by {group_by}.")
                seconds.append(f"{answer.elapsed.total_seconds():.2f} s")
            figures = f"{' | '.join(seconds)} | {max(stalls) * 1e3:.0f} ms"
            print(f"| {store} | `{group_by}` | {figures} |", flush=True)


def main(directory: Path) -> None:
    with upstream(directory / "upstream") as provider, valkey_server(directory / "v") as server:

        def stores(database: int) -> dict[str, dict[str, str]]:
            url = f"valkey://{LOOPBACK}:{server.port}/{database}"
            return {"SQLite": {}, "Valkey": {"AP_VALKEY_URL": url}}

        print(f"| Store | Keys | CPU for a request | Make a key | Reload | List |\n{'|---' * 6}|")
        for store, variables in stores(0).items():
            measure_keys(store, Site(directory / store, provider.url), variables)
        print(f"\n| Store | `group_by` | CSV | JSON | Longest stall |\n{'|---' * 5}|")
        write_year(directory / "year")
        for store, variables in stores(1).items():
            measure_usage(store, Site(directory / "year", provider.url), variables)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
