"""MCP's own npm packages: the conformance suite and the TypeScript SDK, on the Node they need."""

import asyncio
import json
from dataclasses import dataclass

from tests.support.outside import ROOT, clean_environment, missing

PACKAGES = ROOT / "tests" / "slow" / "npm"
NODE = ROOT / ".tools" / "node" / "bin" / "node"


@dataclass(frozen=True)
class Finished:
    code: int
    output: str


async def node(script, *arguments, home, seconds=280):
    """Run a script in `tests/slow/npm` to its end. The output has both of its streams."""
    if not NODE.exists():
        missing("Node 22 is not in .tools/node: see .ci/run")
    if not (PACKAGES / "node_modules").is_dir():
        missing("the npm packages are not installed: run `make test-slow`")
    process = await asyncio.create_subprocess_exec(
        *(NODE, PACKAGES / script, *map(str, arguments)),
        cwd=home,
        env=clean_environment(home, NO_COLOR="1"),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    try:
        output, _ = await asyncio.wait_for(process.communicate(), seconds)
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    return Finished(process.returncode, output.decode())


async def conformance(*arguments, home):
    """`await conformance("server", "--url", url, home=tmp_path)` gives how the suite ended.

    With it come the checks that the suite recorded, by the name of each scenario's folder.
    """
    results = home / "conformance"
    script = "node_modules/.bin/conformance"
    finished = await node(script, *arguments, "--output-dir", results, home=home)
    checks = {
        str(path.parent.relative_to(results)): json.loads(path.read_bytes())
        for path in sorted(results.rglob("checks.json"))
    }
    return finished, checks
