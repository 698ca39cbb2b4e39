from unittest.mock import AsyncMock

import pytest

from tests.support.valkey import valkey  # noqa: F401

SECRET = "0123456789abcdef" * 3
MOCK = {"AP_RUNNER": "mock"}


@pytest.mark.parametrize(
    ("env", "changes", "status"),
    [
        ({"AP_API_KEY": "made-up-admin-key"}, {}, 409),
        ({"AP_ALLOW_ANONYMOUS": "true"}, {}, 403),
        ({}, {"directory": "/elsewhere"}, 400),
        ({}, {"key": "short"}, 400),
    ],
)
async def test_a_refusal_changes_nothing(start, env, changes, status):
    gateway = await start(env=MOCK | env)
    body = {"key": SECRET, "directory": str(gateway.directory)} | changes
    assert (await gateway.http.post("/admin-key", json=body)).status_code == status
    assert not (gateway.directory / ".env").exists()
    assert (await gateway.http.get("/whoami")).json()["is_admin"]


async def test_a_broken_config_does_not_keep_the_server_open(start):
    gateway = await start(env=MOCK, files={".env": "KEPT=1\n"})
    gateway.write_config({"profiles": 3})
    body = {"key": SECRET, "directory": str(gateway.directory)}
    assert (await gateway.http.post("/admin-key", json=body)).status_code == 201
    assert (gateway.directory / ".env").read_text() == f"KEPT=1\nAP_API_KEY={SECRET}\n"
    assert (await gateway.http.get("/whoami")).status_code == 401


async def test_one_replica_gets_no_key_of_its_own(start, valkey):  # noqa: F811
    gateway = await start(env=MOCK | {"AP_VALKEY_URL": valkey.url})
    body = {"key": SECRET, "directory": str(gateway.directory)}
    refusal = await gateway.http.post("/admin-key", json=body)
    assert refusal.status_code == 409 and "Each replica needs the same" in refusal.text
    assert not (gateway.directory / ".env").exists()


async def test_a_key_that_does_not_close_the_server_is_taken_back(start, monkeypatch):
    gateway = await start(env=MOCK, files={".env": "KEPT=1\n"})
    monkeypatch.setattr(gateway.engine, "rebuild", AsyncMock())  # The key is never loaded.
    body = {"key": SECRET, "directory": str(gateway.directory)}
    refusal = await gateway.http.post("/admin-key", json=body)
    assert refusal.status_code == 409 and "still open" in refusal.text
    assert (gateway.directory / ".env").read_text() == "KEPT=1\n"
