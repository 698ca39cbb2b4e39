import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.support.gateway import eventually, openai_env
from tests.support.outside import ROOT

STARTER = (ROOT / "config" / "agentpier.yaml").read_text()


def imported_by(code):
    code += "\nimport sys; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_help_imports_nothing_heavy():
    code = "from agentpier.cli.main import app; app(['--help'], standalone_mode=False)"
    assert not imported_by(code) & {"rich", "pydantic", "aiohttp", "fastapi", "asyncio"}


def test_serving_does_not_import_rich():
    assert "rich" not in imported_by("import agentpier.cli.main, agentpier.cli.serving")


async def test_version(cli):
    assert (await cli("--version")).out == f"agentpier {version('agentpier')}\n"


async def test_init_writes_the_repositorys_config_and_it_works(cli):
    assert (await cli("init")).code == 0
    assert (cli.directory / "agentpier.yaml").read_text() == STARTER
    cli.env["AP_FALLBACK_TO_MOCK"] = "true"
    assert "mock runner" in (await cli("run", "-m", "assistant", "Hi")).out


@pytest.mark.parametrize("name", ["agentpier.yaml", "config/agentpier.yaml"])
async def test_init_neither_overwrites_nor_hides_a_config(cli, name):
    (cli.directory / "config").mkdir()
    cli.write(name, "# mine")
    ended = await cli("init")
    assert (ended.code, f"{name} already exists" in ended.err) == (2, True)
    assert [path.read_text() for path in cli.directory.rglob("*.yaml")] == ["# mine"]


async def test_init_makes_a_folder_that_is_named_as_one(cli):
    ended = await cli("init", "my app/")
    assert (cli.directory / "my app" / "agentpier.yaml").read_text() == STARTER
    assert "--config 'my app/agentpier.yaml'" in ended.out


async def test_resolve_explains_a_profile_and_starts_nothing(cli):
    cli.env |= {"GROQ_API_KEY": "made-up", "OPENAI_API_KEY": "made-up"}
    fast = {"provider": "groq", "model": "haiku", "fallbacks": ["gpt-4o"], "tools": ["s.*"]}
    servers = {"s": {"command": "touch", "args": ["started"]}}
    cli.write("agentpier.yaml", {"mcp_servers": servers, "profiles": {"fast": fast}})
    assert (await cli("resolve", "fast")).out.startswith("fast -> openai/gpt-oss-20b at groq\n")
    route = json.loads((await cli("resolve", "fast", "--json")).out)
    assert route["runner_source"] == "explicit-provider"
    assert route["fallbacks"] == [{"provider": "openai", "model": "gpt-4o"}]
    assert [path.name for path in cli.directory.iterdir()] == ["agentpier.yaml"]


async def test_resolve_suggests_a_near_name(cli):
    ended = await cli("resolve", "sonet")
    assert (ended.code, "Did you mean `sonnet`" in ended.err) == (1, True)


async def test_playground_opens_the_chat_and_stops_on_ctrl_c(cli, upstream):
    cli.write("browser", '#!/bin/sh\necho "$1" > opening && mv opening opened')
    (cli.directory / "browser").chmod(0o700)
    cli.env |= openai_env(upstream) | {"BROWSER": str(cli.directory / "browser")}
    screen = await cli.on_terminal("playground", "--port", "0")
    await eventually((cli.directory / "opened").exists, 60)
    url, _, page = (cli.directory / "opened").read_text().partition("/#")
    assert page == "/playground\n"
    await screen.expect(f"Agentpier is listening on {url}")
    screen.press("\x03")
    assert await screen.exit_code() == 0


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="Only Linux has it.")
@pytest.mark.parametrize("args", [("run", "--demo", "-m", "demo", "Hi"), ("config",), ("--help",)])
async def test_a_full_disk_is_one_line(cli, args):
    with Path("/dev/full").open("w") as full:
        process = await cli.spawn(*args, stdout=full)
    _, err = await process.communicate(b"")
    assert (process.returncode, b"Traceback" in err) == (1, False)
    assert err.endswith(b"error: [Errno 28] No space left on device\n")


@pytest.mark.parametrize(("is_pipe", "code"), [(True, 1), (False, 0)])
async def test_output_that_nobody_reads_is_no_error(cli, is_pipe, code):
    reading, writing = os.pipe()
    os.close(reading)
    options = {"stdout": writing} if is_pipe else {"preexec_fn": lambda: os.close(1)}
    process = await cli.spawn("run", "--demo", "-m", "demo", "Hi", **options)
    os.close(writing)
    _, err = await process.communicate(b"")
    assert (process.returncode, b"Error" in err, b"error" in err) == (code, False, False)
