"""`state()` says ready only when a run would find its tools."""

import json
import sys

from agentpier import MockRunner, create_runner
from tests.support.gateway import eventually

SERVER = """
import pathlib, sys, time
from mcp.server import MCPServer

while not pathlib.Path(sys.argv[1]).exists():
    time.sleep(0.02)
server = MCPServer("late")

@server.tool()
def ping() -> str:
    return "pong"

server.run()
"""


def runner_with(folder, *args):
    config = {"mcp_servers": {"late": {"command": sys.executable, "args": args}}}
    (folder / "agentpier.yaml").write_text(json.dumps(config))
    return create_runner(runner=MockRunner(), tools="late.*").runner


async def settled(runner):
    async def state():
        found = await runner.state()
        return found.status != "loading" and found

    return await eventually(state)


async def test_it_is_loading_until_its_toolsets_have_connected(tmp_path):
    async with runner_with(tmp_path, "-c", SERVER, str(tmp_path / "go")) as runner:
        state = await runner.state()
        assert (state.status, state.error) == ("loading", "A toolset is still connecting.")
        (tmp_path / "go").touch()
        state = await settled(runner)
        assert (state.status, state.error, state.tools) == ("ready", None, ["late.ping"])


async def test_a_toolset_that_cannot_start_is_an_error(tmp_path):
    async with runner_with(tmp_path, "-c", "raise SystemExit(3)") as runner:
        state = await settled(runner)
        assert state.status == "error" and "late" in state.error
