"""`python -m benchmarks.soak [SCENARIO…] [--scale 0.1]`."""

import argparse
import resource
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import uvloop

from benchmarks.soak.crashes import crashes
from benchmarks.soak.edits import edits
from benchmarks.soak.mixed import mixed
from benchmarks.soak.readers import readers
from benchmarks.soak.rig import Report
from benchmarks.soak.streams import streams
from benchmarks.soak.waiting import waiting

SCENARIOS = {
    scenario.__name__: scenario for scenario in (streams, mixed, edits, readers, crashes, waiting)
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak")
    parser.add_argument("names", nargs="*", metavar="SCENARIO", help=", ".join(SCENARIOS))
    parser.add_argument("--scale", type=float, default=1, help="a share of the full load")
    options = parser.parse_args()
    if unknown := set(options.names) - set(SCENARIOS):
        parser.error(f"there is no scenario {unknown.pop()}; there are {', '.join(SCENARIOS)}")
    report = Report()
    for name in options.names or SCENARIOS:
        # The gateway starts with the usual limit on open files, and must raise its own.
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
        )
        print(f"{name}: {SCENARIOS[name].__doc__}", flush=True)
        started = time.monotonic()
        with TemporaryDirectory(prefix="agentpier-soak-") as directory:
            uvloop.run(SCENARIOS[name](Path(directory), options.scale, report))
        print(f"  took {time.monotonic() - started:.0f} s\n")
    print(f"Broken: {'; '.join(report.broken)}." if report.broken else "Every bound held.")
    return bool(report.broken)


if __name__ == "__main__":
    sys.exit(main())
