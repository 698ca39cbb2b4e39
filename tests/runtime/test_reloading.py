import asyncio
import os
import threading

import pytest
import yaml

from agentpier.core.errors import ConfigError
from agentpier.runtime import supervisor
from tests.support.gateway import eventually, openai_env
from tests.support.kitchen import config, results, start_kitchen
from tests.support.mcp_server import ScriptedServer
from tests.support.upstream import Call, Reply

SKILL = "---\nname: poems\ndescription: {}\n---\nRhyme every line."


async def prompt_becomes(gateway, upstream, text):
    async def is_there():
        await gateway.chat("helper")
        return text in str(upstream.last)

    upstream.default = Reply("ok")
    await eventually(is_there)


async def test_each_kind_of_file_takes_effect_when_saved(start, upstream):
    profile = {"tools": ["kit", "skills"], "system_prompt": ["${WORD}", {"file": "rules.md"}]}
    files = {
        ".env": "WORD=first",
        "rules.md": "Rule one.",
        "skills/poems/SKILL.md": SKILL.format("Verse"),
    }
    gateway = await start_kitchen(
        start, upstream, extra={"skills": ["skills"]}, files=files, **profile
    )
    await prompt_becomes(gateway, upstream, r"first\n\nRule one.\n\n")
    assert "poems: Verse" in str(upstream.last) and "Rhyme" not in str(upstream.last)

    for name, text, expected in [
        (".env", "WORD=second", "second"),
        ("rules.md", "Rule two.", "Rule two."),
        ("skills/poems/SKILL.md", SKILL.format("Sonnets"), "Sonnets"),
        ("kit.py", "from agentpier import tool\n@tool\ndef fresh() -> str: ...", "fresh"),
    ]:
        (gateway.directory / name).write_text(text)
        await prompt_becomes(gateway, upstream, expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (yaml.safe_dump(config(modle="x")), "did you mean `model`"),
        ("a: [", "line 1"),
        ("", "empty"),
    ],
    ids=["typo", "syntax", "empty"],
)
async def test_a_bad_edit_keeps_the_last_good_runtime(start, upstream, caplog, text, cause):
    gateway = await start_kitchen(start, upstream)
    (gateway.directory / "agentpier.yaml").write_text(text)
    await eventually(lambda: gateway.events[-1].get("status") == "error")
    assert cause in gateway.events[-1]["error"] and cause in caplog.text
    assert cause in (await gateway.http.get("/runtime")).json()["error"]
    assert (await gateway.http.post("/runtime/rebuild")).status_code == 422
    assert (await gateway.http.get("/readyz")).status_code == 200
    await prompt_becomes(gateway, upstream, "explode")

    gateway.write_config(config(system_prompt="Mended"))
    await prompt_becomes(gateway, upstream, "Mended")
    assert (await gateway.http.get("/runtime")).json()["status"] == "ready"


@pytest.mark.parametrize("is_given_up", [False, True])
async def test_a_file_that_hangs_holds_up_no_later_edit(start, upstream, monkeypatch, is_given_up):
    gateway = await start_kitchen(start, upstream)
    kit, began, release = gateway.directory / "kit.py", threading.Event(), threading.Event()
    monkeypatch.setattr(threading, "hang", lambda: began.set() or release.wait(), raising=False)
    good = kit.read_text()
    try:
        with monkeypatch.context() as patch:
            patch.setattr(supervisor, "LOAD_SECONDS", 0 if is_given_up else 600)
            kit.write_text("import threading; threading.hang()")
            await eventually(began.is_set)
            if is_given_up:
                await eventually(lambda: "did not load" in (gateway.engine.runtimes.error or ""))
        kit.write_text(f"{good}\n@tool\ndef fresh(): ...")
        await prompt_becomes(gateway, upstream, "fresh")
    finally:
        release.set()


async def test_a_burst_of_changes_is_one_build(start):
    engine = (await start()).engine
    for number in range(20):
        engine.contributions.add_prompt(str(number))
    await asyncio.sleep(0)
    await engine.runtimes.settled()
    assert engine.runtimes.builds == 2


def is_alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


async def test_a_run_keeps_its_runtime_and_connections_until_it_ends(start, upstream, tmp_path):
    server = ScriptedServer(tmp_path)
    settings = {"mcp_servers": {"m": server.stdio()}}
    settings["profiles"] = {"helper": {"model": "gpt-4o", "tools": ["m"], "approve": ["m"]}}
    gateway = await start(settings, openai_env(upstream))
    connection = gateway.engine.runtime.mcp_servers["m"]
    await gateway.engine.rebuild()
    assert gateway.engine.runtime.mcp_servers["m"] is connection

    upstream.script(Reply(calls=[Call("echo", {"text": "still here"})]), Reply("ok"))
    request = asyncio.create_task(gateway.post("helper"))
    (waiting,) = await eventually(lambda: gateway.events_of("agent.input.request"), 60)
    gateway.write_config({"profiles": {"other": {}}})
    await gateway.engine.rebuild()
    assert (await gateway.post("helper")).status_code == 404

    await gateway.http.post(f"/approvals/{waiting['approval_id']}", json={"decision": "approve"})
    assert (await request).status_code == 200 and results(upstream.last) == ["still here"]
    (pid,) = server.seen("start")
    await eventually(lambda: not is_alive(pid))


async def test_a_guard_that_reaches_no_tool_of_a_server_is_told_unasked(start, tmp_path, caplog):
    rules = [{"tool": "m.echo", "argument": name, "matches": "x"} for name in ("text", "txet")]
    profile = {"tools": ["m"], "deny": ["*.drop_*", *rules], "approve": ["m.ehco", "m.ECH*"]}
    servers = {"m": ScriptedServer(tmp_path).stdio()}
    gateway = await start({"mcp_servers": servers, "profiles": {"p": profile}})
    await eventually(lambda: "m.ehco" in caplog.text, 60)
    warnings = (await gateway.http.get("/runtime")).json()["warnings"]
    assert [warning.partition(". ")[0] for warning in warnings] == [
        "profiles.p.deny: `*.drop_*` matches no tool",
        "profiles.p.deny: `m.echo` has no argument `txet`",
        "profiles.p.approve: `m.ehco` matches no tool",
    ]
    assert caplog.text.count("m.ehco") == 1


async def test_tools_gates_and_prompts_of_one_file_share_its_globals(start, upstream):
    source = """
from agentpier import gate, tool
seen = []
def system_prompt(context): return seen.append("prompt") or ""
@gate
def note(call): seen.append("gate")
@tool
def tell(): return seen
"""
    own = {"extra": {"python_gates": ["kit.py"]}, "files": {"kit.py": source}}
    gateway = await start_kitchen(start, upstream, system_prompt={"python": "kit.py"}, **own)
    upstream.script(Reply(calls=[Call("tell")]), Reply("ok"))
    await gateway.chat("helper")
    assert results(upstream.last) == ['["prompt","gate"]']


async def test_a_toolset_that_is_down_fails_the_run(start, upstream):
    settings = {"mcp_servers": {"m": {"command": "false"}}, "profiles": {"p": {"tools": ["m.*"]}}}
    response = await (await start(settings, openai_env(upstream))).post("p")
    assert (response.status_code, response.json()["error"]["code"]) == (503, "toolset_unavailable")


async def test_the_model_behind_auto_can_be_changed(start, upstream):
    gateway = await start(env=openai_env(upstream))
    upstream.default = Reply("ok")
    state = await gateway.http.put("/runtime/model", json={"model": "gpt-4o"})
    assert state.json()["default"]["model"] == (await gateway.chat()).model == "gpt-4o"
    assert (await gateway.http.put("/runtime/model", json={"model": "nope"})).status_code == 404
    assert (await gateway.chat()).model == "gpt-4o"
    state = await gateway.http.put("/runtime/model", json={"model": None})
    assert state.json()["active_model"] == "sonnet"


async def test_the_status_follows_what_can_be_served(start, upstream):
    gateway = await start()
    gateway.write_config({"providers": {"own": {"base_url": upstream.base_url}}})
    await gateway.engine.rebuild()
    (gateway.directory / ".env").write_text("AP_MODEL=own/m")
    await gateway.engine.rebuild()
    statuses = [event["status"] for event in gateway.events_of("runtime.state")]
    assert statuses == ["no-providers", "loading", "no-active-model", "loading", "ready"]


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        (
            {"tools": ["clok.*"]},
            "profiles.p.tools: `clok.\\*` names no toolset. Did you mean `clock`",
        ),
        ({"deny": ["files.*"]}, "needs `workspace:`"),
        ({"tools": ["clock.today"]}, "profiles.p.tools: `clock.today` matches no tool"),
        ({"deny": ["clock.nwo"]}, "deny: `clock.nwo` matches no tool. The nearest .* clock.now,"),
        ({"deny": ["clock.now, clock.convert_time"]}, "matches no tool"),
        ({"approve": ["clock.set_*"]}, "profiles.p.approve: .* matches no tool"),
        ({"rate_limits": {"clock.nwo": 1}}, "profiles.p.rate_limits: .* matches no tool"),
        (
            {"deny": [{"tool": "clock.now", "argument": "zone", "matches": "x"}]},
            "`clock.now` has no argument `zone`. The nearest arguments are timezone",
        ),
        ({"provider": "nobody"}, "profiles.p.provider: there is no such provider"),
        ({"params": {"temperature": 9}}, "params.temperature"),
    ],
)
async def test_a_profiles_mistakes_are_config_errors(start, profile, message):
    with pytest.raises(ConfigError, match=message):
        await start({"profiles": {"p": profile}})


@pytest.mark.parametrize(("text", "status"), [("keys:", 401), ("{}", 401), ("", 200)])
async def test_the_last_key_can_be_removed_but_not_by_a_blank_file(start, text, status):
    gateway = await start({"keys": {"only": {"key": "k"}}}, {"AP_API_KEY": "admin"})
    gateway.engine.runtime.setup.config_path.write_text(text)
    await gateway.engine.rebuild()
    response = await gateway.http.get("/runs", headers={"authorization": "Bearer k"})
    assert response.status_code == status
