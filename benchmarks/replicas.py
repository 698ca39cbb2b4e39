"""What a run costs Valkey, and a replica that only hears of it: `python -m benchmarks.replicas`."""

import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from valkey import Valkey

from benchmarks.gateways import KEYS, LIMITED_KEY, Site, agentpier
from benchmarks.load import CONNECTIONS, Call, closed_loop
from benchmarks.ports import free_port
from benchmarks.processes import LOAD_CORE, LOOPBACK, ROOT, Process
from benchmarks.script import Script
from benchmarks.upstream import upstream
from benchmarks.work import SMALL, Client

SECONDS = 4
_COLUMNS = (
    "Run | At once | Commands sent | Commands run | Valkey CPU | Valkey out | "
    "Another replica's CPU | The serving replica's CPU"
)


def valkey_server(directory: Path) -> Process:
    path = os.pathsep.join([str(ROOT / ".tools" / "bin"), os.environ["PATH"]])
    program = shutil.which("valkey-server", path=path) or sys.exit("valkey-server is needed.")
    port = free_port()
    command = [program, "--bind", LOOPBACK, "--port", port, "--save", "", "--appendonly", "yes"]
    return Process(command, directory, port, core=LOAD_CORE)


def counters(server: Process, other: Process, serving: Process) -> list[float]:
    """Commands sent, commands run (those inside scripts too), bytes sent, and each CPU time."""
    busiest = serving.settled_cpu_seconds()
    with Valkey(LOOPBACK, server.port) as client:
        info = client.info("everything")
    sent = sum(
        info.get(f"cmdstat_{name}", {}).get("calls", 0) for name in ("eval", "xread", "mget")
    )
    run, out = info["total_commands_processed"], info["total_net_output_bytes"]
    return [sent, run, out, server.cpu_seconds(), other.cpu_seconds(), busiest]


def row(title: str, call: Call, at_once: int, *processes: Process) -> str:
    before = counters(*processes)
    runs = len(closed_loop(call, SECONDS, at_once))
    after = counters(*processes)
    sent, run, out, *seconds = ((b - a) / runs for a, b in zip(before, after, strict=True))
    valkey, other, serving = (f"{each * 1e6:,.0f} µs" for each in seconds)
    figures = f"{sent:.1f} | {run:.1f} | {valkey} | {out / 1000:.1f} KB | {other} | {serving}"
    return f"| {title} | {at_once} | {figures} |"


def main(directory: Path) -> None:
    with upstream(directory / "upstream") as provider, valkey_server(directory / "v") as server:
        config = {"keys": KEYS}
        shared = {"AP_VALKEY_URL": f"valkey://{LOOPBACK}:{server.port}"}
        with (
            agentpier(Site(directory / "a", provider.url), config, shared) as serving,
            agentpier(Site(directory / "b", provider.url), config, shared) as other,
        ):
            free = Client(serving.port, {})
            limited = Client(serving.port, {"authorization": f"Bearer {LIMITED_KEY}"})
            calls = {
                "Whole answer": free.plain(SMALL),
                "The same, with all four key limits": limited.plain(SMALL),
                "Stream, 100 chunks 10 ms apart": free.stream(Script(chunks=100, gap=0.01)),
            }
            print(f"| {_COLUMNS} |\n{'|---' * 8}|")
            for title, call in calls.items():
                for at_once in (1, CONNECTIONS):
                    print(row(title, call, at_once, server, other, serving), flush=True)
        with Valkey(LOOPBACK, server.port) as client:
            client.delete("agentpier:events")
            used = client.info("memory")["used_memory"] / client.zcard("agentpier:runs")
        print(f"\nValkey's memory for each run in history: {used / 1000:.1f} KB")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
