"""A distant Valkey takes longer to connect to than history waits for its first write."""

import asyncio

from agentpier.state.shared.client import Client
from tests.support.state import Deployment
from tests.support.valkey import ValkeyServer


async def test_a_slow_first_connection_is_no_problem(tmp_path, monkeypatch, caplog):
    greet = Client._greet

    async def slowly(client, connection):
        await asyncio.sleep(0.3)
        await greet(client, connection)

    monkeypatch.setattr(Client, "_greet", slowly)
    async with Deployment(tmp_path, ValkeyServer(tmp_path / "server")) as deployment:
        state = await deployment.open()
        assert state.problem is None
    assert "cannot be saved" not in caplog.text
