"""MCP's conformance suite, against a whole gateway.

The test plays the operator who writes the config, the model that calls each tool, and the person
who opens links and answers questions. All that the suite's servers see comes from the gateway.
"""

import asyncio
import json
import sys
from pathlib import Path

from tests.support.conformance import conformance
from tests.support.gateway import openai_env, running
from tests.support.hosted_mcp import follow
from tests.support.upstream import Call, Reply

SCENARIOS = 26
MUST_BE_REFUSED = {"auth/resource-mismatch", "auth/scope-retry-limit"}
PATIENCE = 10
"""More links than the suite allows, so that it is the gateway that has to stop."""


def entry_for(name, url, context, folder):
    if not name.startswith("auth/"):
        return {"url": url}
    oauth = {key: context.get(key) for key in ("client_id", "client_secret", "signing_algorithm")}
    oauth["private_key"] = context.get("private_key_pem")
    if "client-credentials" in name:
        oauth["grant"] = "client_credentials"
    if name == "auth/basic-cimd":
        oauth["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"
    if "idp_id_token" in context:
        (folder / "id_token").write_text(context["idp_id_token"])
        oauth["identity_provider"] = {
            "token_url": context["idp_token_endpoint"],
            "client_id": context["idp_client_id"],
            "id_token_file": str(folder / "id_token"),
        }
    return {"url": url, "auth": "oauth", "oauth": oauth}


def call_every_tool(body):
    if body["messages"][-1]["role"] == "tool" or not body.get("tools"):
        return Reply(body["messages"][-1]["content"])
    tools = [tool["function"] for tool in body["tools"]]
    needed = {tool["name"]: tool["parameters"].get("required", ()) for tool in tools}
    return Reply(calls=[Call(name, dict.fromkeys(keys, 1)) for name, keys in needed.items()])


async def use(gateway):
    """What went wrong, if anything."""
    for _ in range(PATIENCE):
        request = asyncio.create_task(gateway.post("helper"))
        while not (await asyncio.wait([request], timeout=0.05))[0]:
            for asked in (await gateway.http.get("/approvals")).json()["data"]:
                await gateway.http.post(f"/approvals/{asked['id']}", json={"decision": "approve"})
        response = request.result()
        if not (link := response.headers.get("x-agentpier-sign-in-url")):
            return "" if response.is_success and "Error" not in response.text else response.text
        if not (page := await follow(link, "ada")).is_success:
            return page.text
    return "It kept asking for a sign-in."


async def test_every_client_scenario_passes(upstream, tmp_path):
    upstream.default = call_every_tool
    problems, one_at_a_time = {}, asyncio.Lock()  # One scenario measures a delay.

    async def play(reader, writer):
        scenario = json.loads(await reader.readline())
        name = scenario["name"]
        config = {
            "mcp_servers": {"it": entry_for(**scenario, folder=tmp_path)},
            "profiles": {"helper": {"model": "gpt-4o", "tools": ["it"]}},
        }
        folder = tmp_path / name.replace("/", "-")
        try:
            async with one_at_a_time, running(folder, config, openai_env(upstream)) as gateway:
                problems[name] = await use(gateway)
            writer.write(problems[name].encode())
        finally:
            writer.close()

    async with await asyncio.start_server(play, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        command = f"{sys.executable} -IS {Path(__file__).with_name('hand_over.py')} {port}"
        _, checks = await conformance(
            *("client", "--suite", "all", "--timeout", "110000", "--command", command),
            home=tmp_path,
        )

    assert len(problems) == len(checks) == SCENARIOS
    assert {name for name, problem in problems.items() if problem} == MUST_BE_REFUSED, problems
    for name, found in checks.items():
        assert [check for check in found if check["status"] in ("FAILURE", "WARNING")] == [], name
        assert any(check["status"] == "SUCCESS" for check in found), name
