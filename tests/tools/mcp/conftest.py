import pytest

from agentpier.config.mcp_server import McpServerConfig
from agentpier.tools.mcp import stdio, toolset
from agentpier.tools.mcp.pool import McpPool
from tests.support.mcp_server import ScriptedServer
from tests.support.outside import clean_environment


@pytest.fixture
async def server(tmp_path):
    server = ScriptedServer(tmp_path)
    yield server
    await server.stop()


@pytest.fixture
def running():
    """The ids of the runs that the pool takes to be under way."""
    return set()


@pytest.fixture
async def pool(server, running, monkeypatch):
    monkeypatch.setattr(stdio, "GRACE_SECONDS", 0.5)
    monkeypatch.setattr(toolset, "SWEEP_SECONDS", 0.02)
    pool = McpPool(running)
    yield pool
    await pool.aclose()


@pytest.fixture
def connect(pool, tmp_path):
    def connect(entry, name="scripted", **variables):
        config = McpServerConfig.model_validate(entry)
        return pool.acquire(name, config, clean_environment(tmp_path, **variables))

    return connect
