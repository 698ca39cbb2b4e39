"""Backups of a large store, and one worker beside two: `python -m benchmarks.operating [MB]`."""

import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.gateways import AGENTPIER, Site, agentpier
from benchmarks.load import closed_loop
from benchmarks.processes import LOOPBACK, BenchmarkError, clean_environment
from benchmarks.replicas import valkey_server
from benchmarks.upstream import upstream
from benchmarks.work import SMALL, Client

SECONDS = 5
_COPY_RUNS = """INSERT INTO runs SELECT id || :mark, position || :mark, facet, model,
    replace(head, id, id || :mark), detail FROM runs LIMIT :count"""


def fill(directory: Path, provider: str, megabytes: int) -> int:
    """Real runs, multiplied under other ids. Returns their number."""
    with agentpier(Site(directory, provider)) as gateway:
        closed_loop(Client(gateway.port, {}).plain(SMALL), 1)
        gateway.settled_cpu_seconds()
    path = directory / ".agentpier" / "state.db"
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        for mark in range(10**6):
            db.execute(_COPY_RUNS, {"mark": f"x{mark}", "count": 5000})
            if path.stat().st_size > megabytes << 20:
                break
        return int(db.execute("SELECT count(*) FROM runs").fetchone()[0])


def timed(title: str, directory: Path, *arguments: str, **variables: str) -> None:
    started, environment = time.monotonic(), clean_environment(directory) | variables
    command = subprocess.Popen(
        [AGENTPIER, *arguments], cwd=directory, env=environment, stdout=subprocess.DEVNULL
    )
    _, status, used = os.wait4(command.pid, 0)
    if status:
        raise BenchmarkError(f"{title} failed.")
    seconds, cpu = time.monotonic() - started, used.ru_utime + used.ru_stime
    print(
        f"| {title} | {seconds:.1f} s | {cpu:.1f} s | {used.ru_maxrss / 1024:.0f} MB |", flush=True
    )


def backups(directory: Path, provider: str, megabytes: int) -> None:
    print(f"{fill(directory, provider, megabytes):,} runs; load average {os.getloadavg()[0]:.1f}")
    print("| Command | Time | Its CPU | Its memory |\n|---|---|---|---|")
    timed("Backup of SQLite", directory, "backup", "first")
    timed("Restore to SQLite", directory, "restore", "first", AP_DATA_DIR="other")
    with valkey_server(directory / "valkey") as server:
        url = f"valkey://{LOOPBACK}:{server.port}"
        timed("Restore to Valkey", directory, "restore", "first", AP_VALKEY_URL=url)
        timed("Backup of Valkey", directory, "backup", "second", AP_VALKEY_URL=url)


def workers(directory: Path, provider: str) -> None:
    print(
        "| Workers | Requests a second | CPU a request | Load average before |\n|---|---|---|---|"
    )
    anywhere = ("taskset", "--cpu-list", ",".join(map(str, range(os.cpu_count() or 1))))
    for count in (1, 2):
        load, command = os.getloadavg()[0], (*anywhere, AGENTPIER, "serve", "--workers", count)
        with valkey_server(directory / f"valkey{count}") as server:
            variables = {"AP_VALKEY_URL": f"valkey://{LOOPBACK}:{server.port}"}
            with agentpier(
                Site(directory / str(count), provider), {}, variables, command
            ) as gateway:
                while "listening" not in gateway.log.read_text():
                    time.sleep(0.1)
                before = gateway.settled_cpu_seconds()
                runs = len(closed_loop(Client(gateway.port, {}).plain(SMALL), SECONDS))
                cpu = (gateway.settled_cpu_seconds() - before) / runs
        print(f"| {count} | {runs / SECONDS:,.0f} | {cpu * 1e6:.0f} µs | {load:.1f} |", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, upstream(Path(scratch, "upstream")) as fake:
        workers(Path(scratch), fake.url)
        if size := int(sys.argv[1]) if sys.argv[1:] else 1000:
            backups(Path(scratch, "store"), fake.url, size)
