"""How much of Agentpier one warm, plain request crosses: `python -m benchmarks.depth`."""

import argparse
import json
import os
import signal
import sys
import time
from collections import Counter
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from types import CodeType, FrameType

from benchmarks.gateways import Site, agentpier
from benchmarks.load import Pool
from benchmarks.processes import ROOT, BenchmarkError, Process
from benchmarks.upstream import upstream
from benchmarks.work import SMALL, Client

_WARM_UPS = 20
_SAMPLES = 9
_AFTERMATH_SECONDS = 0.02
"""A request's last steps come after its answer."""
_REPORT_SECONDS = 10

Sample = tuple[list[str], list[str]]
"""The functions that ran, and the deepest stack. Each is named `file:line:name`."""


class Tracer:
    """Notes the calls on the server's main thread, and writes them down at each SIGUSR1."""

    def __init__(self) -> None:
        spec = find_spec("agentpier")
        assert spec and spec.submodule_search_locations
        self._package = spec.submodule_search_locations[0] + os.sep
        self._called: set[CodeType] = set()
        self._deepest: list[CodeType] = []
        self._beneath: set[FrameType] = set()

    def serve(self) -> None:
        (command,) = entry_points(group="console_scripts", name="agentpier")
        sys.argv[1:] = ["serve"]
        signal.signal(signal.SIGUSR1, self._report)
        command.load()()

    def _note(self, frame: FrameType | None, event: str, _: object) -> None:
        if event != "call" or not frame or not frame.f_code.co_filename.startswith(self._package):
            return
        self._called.add(frame.f_code)
        stack = []
        while frame and frame not in self._beneath:
            if frame.f_code.co_filename.startswith(self._package):
                stack.append(frame.f_code)
            frame = frame.f_back
        self._deepest = max(self._deepest, stack, key=len)

    def _report(self, _: int, frame: FrameType | None) -> None:
        sample = [list(map(self._name, codes)) for codes in (self._called, self._deepest[::-1])]
        with Path("samples.jsonl").open("a") as samples:
            samples.write(json.dumps(sample) + "\n")
        if not sys.getprofile():
            # The server is idle, so these are the frames that started the loop: not a request's.
            while frame:
                self._beneath.add(frame)
                frame = frame.f_back
            sys.setprofile(self._note)
        self._called, self._deepest = set(), []

    def _name(self, code: CodeType) -> str:
        file = code.co_filename.removeprefix(self._package)
        return f"{file}:{code.co_firstlineno}:{code.co_qualname}"


def measure(directory: Path) -> Sample:
    """What most requests ran. A timer that fired during one of them is left out that way."""
    tracer = [sys.executable, "-c", "from benchmarks.depth import Tracer; Tracer().serve()"]
    with upstream(directory / "upstream") as provider:
        site = Site(directory / "gateway", provider.url)
        with (
            agentpier(site, variables={"PYTHONPATH": str(ROOT)}, command=tracer) as server,
            Pool(Client(server.port, {}).plain(SMALL), 1) as pool,
        ):
            for _ in range(_WARM_UPS):
                pool.ask()
            samples = []
            for number in range(_SAMPLES + 1):
                pool.ask()
                samples.append(_sample(server, number))
    seen = Counter(name for called, _ in samples[1:] for name in called)
    stacks = sorted((stack for _, stack in samples[1:]), key=len)
    return sorted(name for name in seen if seen[name] > _SAMPLES / 2), stacks[_SAMPLES // 2]


def _sample(server: Process, number: int) -> Sample:
    time.sleep(_AFTERMATH_SECONDS)
    os.kill(server.pid, signal.SIGUSR1)
    path, end = server.directory / "samples.jsonl", time.monotonic() + _REPORT_SECONDS
    while time.monotonic() < end:
        if path.exists() and (text := path.read_text()).count("\n") > number:
            called, stack = json.loads(text.splitlines()[number])
            return called, stack
        time.sleep(0.002)
    raise BenchmarkError("The server did not report its calls.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.depth", description=__doc__)
    parser.add_argument("--list", action="store_true", help="name the functions and the stack")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        functions, stack = measure(Path(scratch))
    if options.list:
        print(*functions, "", "The deepest stack:", *stack, "", sep="\n")
    files = {name.partition(":")[0] for name in functions}
    print(f"{len(files)} files, {len(functions)} functions, {len(stack)} frames")


if __name__ == "__main__":
    main()
