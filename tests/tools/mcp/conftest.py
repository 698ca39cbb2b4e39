import pytest

from agentpier.config.schema import McpServerConfig
from agentpier.tools.mcp import stdio
from agentpier.tools.mcp.pool import McpPool
from tests.support.mcp_server import ScriptedServer
from tests.support.outside import clean_environment


@pytest.fixture
async def server(tmp_path):
    server = ScriptedServer(tmp_path)
    yield server
    await server.stop()


@pytest.fixture
async def pool(server, monkeypatch):
    monkeypatch.setattr(stdio, "GRACE_SECONDS", 0.5)
    pool = McpPool()
    yield pool
    await pool.aclose()


@pytest.fixture
def connect(pool, tmp_path):
    def connect(entry, name="scripted", **variables):
        config = McpServerConfig.model_validate(entry)
        return pool.acquire(name, config, clean_environment(tmp_path, **variables))

    return connect
