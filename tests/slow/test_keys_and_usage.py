"""The commands for keys and usage against a real server, and the real Claude Code's user."""

import csv
import io
import json
import re

import httpx

from tests.cli.conftest import cli
from tests.support.claude import ask_as_client
from tests.support.gateway import openai_env, user
from tests.support.team import PRICES
from tests.support.upstream import Reply

__all__ = ["cli"]


async def test_an_operator_goes_from_an_open_server_to_a_report(cli, upstream):
    upstream.default = Reply("Fine.")
    cli.write("agentpier.yaml", {"prices": PRICES})
    cli.env |= openai_env(upstream) | {"LOGNAME": "jo"}
    server = await cli.spawn("serve", "--port", "0")
    url = cli.env["AGENTPIER_URL"] = re.search(
        r"http\S+", (await server.stdout.readline()).decode()
    )[0]

    async def status(secret, model="gpt-4o"):
        async with httpx.AsyncClient(
            headers={"authorization": f"Bearer {secret}"}, timeout=60
        ) as http:
            body = {"model": model, "messages": user("Hi"), "user": "=cmd\x1b[2J"}
            return (await http.post(f"{url}/v1/chat/completions", json=body)).status_code

    made = await cli("keys", "create", "ann", "-m", "gpt-*,x", "--rpm", "9", "--expires-at", "2d")
    assert "AP_API_KEY=" in (cli.directory / ".env").read_text(), made.err
    assert [await status(secret) for secret in (made.out.strip(), "none")] == [200, 401]

    changed = await cli("keys", "--json", "update", "ann", "--unset", "models", "--can-scrape")
    key = json.loads(changed.out)
    assert (key["models"], key["rpm"], key["can_scrape"]) == (["*"], 9, True)
    assert round(key["expires_at"] - key["created_at"], -2) == 172_800
    secret = (await cli("keys", "rotate", "ann", "--overlap", "0")).out.strip()
    assert [await status(made.out.strip()), await status(secret, "openai/unpriced")] == [401, 200]
    assert re.search(r"^ann +api +active +\* +- +rpm=9 +2", (await cli("keys")).out, re.MULTILINE)

    table = await cli("usage", "--group-by", "key,user")
    assert re.search(r"TOTAL +2 +0 +20 +10 +\$0.0050 \+", table.out) and "\x1b" not in table.out
    report = await cli("usage", "--by", "user", "--by", "month", "--csv", "--key", secret)
    (row,) = csv.DictReader(io.StringIO(report.out))
    assert (row["user"], row["runs"], row["unpriced_runs"]) == ("'=cmd\x1b[2J", "2", "1")

    assert (await cli("keys", "revoke", "ann")).code == 0
    assert await status(secret) == 401
    again = await cli("keys", "show", "ann")
    assert again.code == 1 and "no such key" in again.err
    log = (await cli("keys", "log")).out
    assert re.findall(r"ann +(\w+) +admin +jo", log) == ["revoked", "rotated", "updated", "created"]


async def test_the_real_claude_code_is_one_user_with_two_conversations(start, upstream, tmp_path):
    upstream.default = Reply("Fine.")
    gateway = await start(env=openai_env(upstream))
    ask = (tmp_path, gateway.url, "made-up", "gpt-4o", "Hi")
    sessions = {(await ask_as_client(*ask))["session_id"] for _ in range(2)}
    runs = (await gateway.http.get("/runs")).json()["data"]
    device = json.loads((tmp_path / "config/.claude.json").read_text())["userID"]
    assert {run["user"] for run in runs} == {device}
    assert {run["conversation_id"] for run in runs} == sessions and len(sessions) == 2
