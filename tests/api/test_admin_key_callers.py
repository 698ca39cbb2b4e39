"""Only the operator, at the server's machine, can give it its first key, and only once."""

import asyncio
import logging

import pytest

SECRET = "0123456789abcdef" * 3
OPEN = {"AP_RUNNER": "mock"}


def ask(gateway, key=SECRET, headers=None):
    body = {"key": key, "directory": str(gateway.directory)}
    return gateway.http.post("/admin-key", json=body, headers=headers)


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "ai.example"},
        {"x-forwarded-for": "192.0.2.7"},
        {"forwarded": "for=192.0.2.7"},
        {"origin": "https://chat.example"},
    ],
)
async def test_a_visitor_cannot_lock_the_operator_out(start, headers):
    visitors = {"AP_ALLOWED_HOSTS": "ai.example", "AP_CORS_ORIGINS": "https://chat.example"}
    gateway = await start(env=OPEN | visitors)
    assert (await gateway.http.get("/whoami", headers=headers)).status_code == 200
    assert (await ask(gateway, headers=headers)).status_code == 403
    assert not (gateway.directory / ".env").exists()
    assert (await ask(gateway, headers={"origin": gateway.url})).status_code == 201


async def test_of_several_at_once_one_holds_and_is_logged(start, caplog):
    gateway = await start(env=OPEN)
    keys = [f"{SECRET}{number}" for number in range(4)]
    with caplog.at_level(logging.INFO, "agentpier"):
        answers = await asyncio.gather(*(ask(gateway, key) for key in keys))
    (key,) = [key for key, answer in zip(keys, answers, strict=True) if answer.is_success]
    assert (gateway.directory / ".env").read_text() == f"AP_API_KEY={key}\n"
    assert caplog.text.count("An admin key was saved") == 1 and SECRET not in caplog.text


async def test_a_key_that_is_saved_but_not_yet_loaded_is_kept(start, monkeypatch):
    gateway = await start(env=OPEN)
    monkeypatch.setattr(gateway.engine.runtimes, "invalidate", lambda *_, **__: None)
    (path := gateway.directory / ".env").write_text("AP_API_KEY=the-operators-own\n")
    assert (await ask(gateway)).is_client_error
    assert path.read_text() == "AP_API_KEY=the-operators-own\n"
