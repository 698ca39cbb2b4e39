"""These tests run the real Claude Code, from the SDK's wheel, against a scripted Anthropic."""

import asyncio
import tempfile

import pytest

from tests.support.claude import Claude, children
from tests.support.kitchen import TOOLS
from tests.support.upstream import KEY


@pytest.fixture
async def claude():
    async with Claude() as fake:
        yield fake


@pytest.fixture
async def proxy():
    """Stands between Claude Code and every other host, and fails a test that needed one."""
    asked = []

    async def refuse(reader, writer):
        asked.append(await reader.readline())
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    assert not asked


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert not children(folder)
    assert not list(folder.glob("agentpier-claude-*"))


@pytest.fixture
def serve(scratch, proxy, claude, start):
    """A gateway whose profile `c` has these fields."""

    async def serve(runner="claude-api", *, env=None, files=None, config=None, **profile):
        profiles = {"c": {"runner": runner, "model": "claude-haiku-4-5", **profile}}
        shared = {"python_tools": ["kit.py"], "workspace": "work", "profiles": profiles}
        variables = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": claude.url}
        return await start(
            shared | (config or {}),
            variables | {"HTTPS_PROXY": proxy} | (env or {}),
            {"kit.py": TOOLS, **(files or {})},
        )

    return serve
