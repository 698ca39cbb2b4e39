"""Time each path at its usual size and at ten times that, and see whether it stalls others."""

import argparse
import sys
import time
from dataclasses import dataclass
from subprocess import TimeoutExpired

from benchmarks.bench import workplace
from benchmarks.options import add_selection
from benchmarks.processes import BenchmarkError
from benchmarks.results import markdown, number
from benchmarks.wide import agents, commands, detached, long_work, operations, traffic
from benchmarks.wide.stage import Case, Job, Stage, bystander

GROUPS = {
    **operations.CASES,
    **traffic.CASES,
    **agents.CASES,
    **detached.CASES,
    **long_work.CASES,
    **commands.CASES,
}
FACTOR = 10

_ENOUGH_SECONDS = 2.5
_AFTERMATH_SECONDS = 0.3
"""The writes that a job left behind can stall others too."""
_STEEP_GROWTH = 1.5 * FACTOR
_LONG_STALL_SECONDS = 0.05


@dataclass(frozen=True)
class Timing:
    seconds: float
    """The best of a few runs: the first may pay for an import."""
    stall: float | None
    """The longest that a small request took meanwhile."""


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.wide", description=__doc__)
    add_selection(parser, "--paths", GROUPS)
    cases = [case for group in parser.parse_args().paths for case in GROUPS[group]]
    rows, failures = [], []
    with workplace("wide") as (directory, stack):
        stage = Stage(directory, stack)
        for case in cases:
            print(case.title, file=sys.stderr)
            try:
                rows.append(_row(stage, case))
            except (BenchmarkError, ConnectionError, TimeoutExpired) as error:
                failures.append(f"- {case.title} failed: {error}")
    header = [
        "",
        "usual size",
        "ms",
        f"ms at {FACTOR}×",
        "growth",
        "stall, ms",
        f"at {FACTOR}×",
        "",
    ]
    print(markdown(header, rows), *failures, sep="\n")
    return bool(failures)


def _row(stage: Stage, case: Case) -> list[str]:
    usual = _time(case.prepare(stage, case.size))
    if not case.size:
        return [case.title, "", _ms(usual.seconds), "", "", _ms(usual.stall), "", ""]
    large = _time(case.prepare(stage, case.size * FACTOR))
    growth = large.seconds / usual.seconds
    faults = {
        "steep": growth > _STEEP_GROWTH,
        "stalls": max(usual.stall or 0, large.stall or 0) > _LONG_STALL_SECONDS,
    }
    return [
        case.title,
        f"{case.size:,} {case.unit}",
        *(_ms(usual.seconds), _ms(large.seconds), f"{growth:.1f}×"),
        *(_ms(usual.stall), _ms(large.stall)),
        ", ".join(name for name, is_found in faults.items() if is_found),
    ]


def _time(job: Job) -> Timing:
    times: list[float] = []
    with bystander(job.gateway) as waits:
        while len(times) < job.runs and sum(times) < _ENOUGH_SECONDS:
            start = time.monotonic()
            job.run()
            times.append(time.monotonic() - start)
        if job.gateway:
            time.sleep(_AFTERMATH_SECONDS)
    return Timing(min(times), max(waits, default=None))


def _ms(seconds: float | None) -> str:
    return "" if seconds is None else number(seconds * 1e3)


if __name__ == "__main__":
    sys.exit(main())
