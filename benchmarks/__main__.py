"""Measure Agentpier beside other gateways, and print one table."""

import argparse
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from benchmarks.bench import Bench, workplace
from benchmarks.chart import chart
from benchmarks.gateways import GATEWAYS, HOME
from benchmarks.measures import Round
from benchmarks.options import add_selection
from benchmarks.processes import BenchmarkError
from benchmarks.results import Result, Results, table
from benchmarks.rows import TRIALS, Trial


def main() -> int:
    options = _options()
    if options.load:
        found = msgspec.json.decode(options.load.read_bytes(), type=Results)
    else:
        found = _run(options)
        saved = HOME / f"results-{found.time}.json"
        saved.write_bytes(msgspec.json.format(msgspec.json.encode(found)))
        print(f"Saved {saved}\n", file=sys.stderr)
    print(table(found))
    if options.chart:
        options.chart.write_text(chart(found), encoding="utf-8")
    return any(result.failures for result in found.results)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add_selection(parser, "--rows", TRIALS)
    add_selection(parser, "--gateways", GATEWAYS)
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument(
        "--seconds", type=float, default=1.0, help="of a round; default: %(default)s"
    )
    parser.add_argument("--chart", type=Path, metavar="SVG", help="also draw the headline rows")
    parser.add_argument("--load", type=Path, metavar="JSON", help="show saved results instead")
    return parser.parse_args()


def _run(options: argparse.Namespace) -> Results:
    time = datetime.now(UTC).strftime("%Y%m%dT%H%M%SZ")
    needed = {name for row in options.rows for name in TRIALS[row].gateways}
    versions = {name: GATEWAYS[name].install() for name in options.gateways if name in needed}
    results: list[Result] = []
    with workplace("run") as (directory, stack):
        bench = Bench(directory, options.seconds, stack)
        for name in options.rows:
            print(f"Measuring {name}", file=sys.stderr)
            results += _alternate(bench, TRIALS[name], options.gateways, options.rounds)
    return Results(time, _machine(), options.rounds, options.seconds, versions, results)


def _alternate(bench: Bench, trial: Trial, gateways: list[str], rounds: int) -> list[Result]:
    """The gateways take turns, so that a slow minute of the machine's falls on all of them."""
    results = [Result(row) for row in trial.rows]
    ready: dict[str, Round] = {}

    @contextmanager
    def noting_failure(name: str) -> Iterator[None]:
        try:
            yield
        except (BenchmarkError, ConnectionError) as error:
            ready.pop(name, None)
            for result in results:
                result.failures[name] = str(error)

    for name in gateways:
        if name in trial.gateways:
            with noting_failure(name):
                ready[name] = trial.measure(bench, name)
    for number in range(rounds):
        for name in list(reversed(ready) if number % 2 else ready):
            with noting_failure(name):
                for result, figure in zip(results, ready[name](), strict=True):
                    result.rounds.setdefault(name, []).append(figure)
    return results


def _machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else platform.machine()}, Python {platform.python_version()}"


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
