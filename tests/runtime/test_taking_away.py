"""What an edit takes away applies, whatever else is wrong with it."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateway import eventually, openai_env
from tests.support.kitchen import TOOLS, started
from tests.support.upstream import Call, Reply

CONFIG = """\
python_tools: [kit.py]
keys:
  ann:
    key: key-of-ann
    can_scrape: true
  bob:
    key: ${BOB}
  cat:
    key: key-of-cat
profiles:
  spare:
    model: gpt-4o
  helper:
    model: gpt-4o
    tools: [kit.*]
    description: Helps.
history:
  content: false
"""
DOTENV = "AP_API_KEY=key-of-admin\nBOB=key-of-bob\nAP_CORS_ORIGINS=https://a.example\nLAST=1\n"
CAT = "  cat:\n    key: key-of-cat\n"
MISTAKES = {
    "unknown key": ("    description:", "    descripton:"),
    "unknown section": ("history:", "nonsense: 1\nhistory:"),
    "bad value": ("content: false", "content: perhaps"),
    "unset variable": ("Helps.", "${NOT_SET}"),
    "idle pattern": ("    description:", "    approve: [kit.wirte]\n    description:"),
    "open bracket": ("Helps.", "[Helps."),
    "open quote among the keys": ("can_scrape: true", 'can_scrape: "true'),
    "indentation": ("    description:", "   description:"),
    "tab": ("  content:", "\tcontent:"),
    "section twice": ("history:", "profiles: {}\nhistory:"),
}


@pytest.fixture
async def gateway(start, upstream):
    upstream.default = Reply("ok")
    files = {"agentpier.yaml": CONFIG, ".env": DOTENV, "kit.py": TOOLS}
    gateway = await start(None, openai_env(upstream), files)
    gateway.http.headers.update(key("admin"))
    return gateway


def key(name):
    return {"authorization": f"Bearer key-of-{name}"}


def edit(gateway, *changes, name="agentpier.yaml"):
    text = (gateway.directory / name).read_text()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (gateway.directory / name).write_text(text)


async def status(gateway, name, path="/v1/models", **headers):
    return (await gateway.http.get(path, headers=key(name) | headers)).status_code


async def is_refused(gateway, name):
    return (await gateway.post("spare", headers=key(name))).status_code == 401


@pytest.mark.parametrize("mistake", MISTAKES)
async def test_a_removed_key_and_a_new_deny_apply_beside_a_mistake(gateway, upstream, mistake):
    deny = ("[kit.*]\n", "[kit.*]\n    deny: [kit.write]\n")
    edit(gateway, (CAT, "  dan:\n    key: key-of-dan\n"), deny, MISTAKES[mistake])
    assert (await gateway.http.post("/runtime/rebuild")).status_code == 422
    names = ("ann", "bob", "cat", "dan")
    assert [await status(gateway, name) for name in names] == [200, 200, 401, 401]
    upstream.script(Reply(calls=[Call("write", {"path": "a"}), Call("add", {"a": 1, "b": 2})]))
    await gateway.post("helper")
    assert [name for name, _ in started(gateway)] == ["add"]
    assert (await gateway.http.get("/runtime")).json()["status"] == "error"


async def test_limits_and_rights_only_go_down_beside_a_mistake(gateway):
    edit(
        gateway,
        ("can_scrape: true", "models: [helper]"),
        ("key: key-of-cat", "key: key-of-cat\n    rpm: 1\n    can_scrape: true"),
        ("  spare:\n    model: gpt-4o\n", ""),
        MISTAKES["bad value"],
    )
    await gateway.engine.rebuild()
    assert [await status(gateway, name, "/metrics") for name in ("ann", "cat")] == [403, 403]
    asked = [("gpt-4o", "ann"), ("helper", "ann"), ("helper", "cat"), ("helper", "cat")]
    answers = [await gateway.post(model, headers=key(name)) for model, name in asked]
    assert [answer.status_code for answer in answers] == [403, 200, 200, 429]
    assert (await gateway.post("spare")).status_code == 404


@pytest.mark.parametrize(
    "change",
    [
        ("[kit.*]", "[kit.add]"),
        ("python_tools: [kit.py]\n", ""),
        ("[kit.*]", "[kit.*]\n    approve: kit.write\n    approval_timeout: 0"),
        ("[kit.*]", "[kit.*]\n    denny: [{tool: kit.add, matches: '('}, kit.write]"),
    ],
)
async def test_a_tool_is_taken_away_beside_a_mistake(gateway, upstream, change):
    edit(gateway, change, MISTAKES["bad value"])
    await gateway.engine.rebuild()
    upstream.script(Reply(calls=[Call("write", {"path": "a"})]))
    asking = asyncio.create_task(gateway.post("helper"))
    await eventually(lambda: asking.done() or gateway.events_of("agent.input.request"))
    asking.cancel()
    assert upstream.requests and not started(gateway)


@pytest.mark.parametrize("mistake", ["", "AP_PORT=many", "OTHER='open", "just words"])
async def test_variables_are_rotated_and_removed_beside_a_mistake(gateway, mistake):
    changes = [("key-of-admin", "key-of-new"), ("key-of-bob", "key-of-rob"), ("a.ex", "b.ex")]
    edit(gateway, *changes, ("LAST=1", f"{mistake}\nLAST=1"), name=".env")
    await eventually(lambda: is_refused(gateway, "admin"))
    names = ("new", "rob", "bob", "ann")
    assert [await status(gateway, name) for name in names] == [200, 200, 401, 200]
    assert await status(gateway, "ann", origin="https://a.example") == 403


async def test_running_runs_are_stopped_and_stay_stopped(gateway, upstream):
    upstream.script(Reply(calls=[Call("nap", {"seconds": 30})]))
    asking = asyncio.create_task(gateway.post("helper", headers=key("cat")))
    await eventually(lambda: started(gateway))
    edit(gateway, (CAT, ""), MISTAKES["open bracket"])
    assert (await asking).status_code == 401
    (gateway.directory / "agentpier.yaml").write_text("")
    await gateway.engine.rebuild()
    assert [await status(gateway, name) for name in ("ann", "cat")] == [200, 401]


async def test_revoking_waits_for_no_python_file_and_no_shared_thread(gateway, monkeypatch):
    began, release = threading.Event(), threading.Event()
    monkeypatch.setattr(threading, "hang", lambda: began.set() or release.wait(), raising=False)
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(1))
    loop.run_in_executor(None, release.wait)
    try:
        (gateway.directory / "kit.py").write_text("import threading; threading.hang()\n")
        await eventually(began.is_set)
        edit(gateway, (CAT, ""))
        await eventually(lambda: is_refused(gateway, "cat"))
    finally:
        release.set()


async def test_a_broken_tool_file_is_reported_and_holds_up_nothing(gateway, upstream, caplog):
    edit(gateway, ("def add(", "def add(("), name="kit.py")
    edit(gateway, ("cat", "dan"))
    await gateway.engine.rebuild()
    assert [await status(gateway, name) for name in ("cat", "dan")] == [401, 200]
    assert "kit.py" in (await gateway.http.get("/runtime")).json()["error"]
    assert "kit.py" in caplog.text


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("agentpier.yaml", "keys: {ann: {key: key-of-ann}}\n", "keys: {}\n"),
        ("agentpier.yaml", "keys: {ann: {key: key-of-ann}}\n", "{}"),
        (".env", "AP_API_KEY=key-of-ann\n", ""),
        (".env", "AP_API_KEY=key-of-ann\n", "AP_ALLOW_ANONYMOUS=true\n"),
    ],
)
async def test_removing_the_last_key_locks_the_server(start, name, before, after):
    gateway = await start(files={name: before})
    (gateway.directory / name).write_text(after)
    await gateway.engine.rebuild()
    assert "never opens a server" in gateway.engine.runtimes.error
    assert await is_refused(gateway, "ann")
    assert await status(gateway, "nobody", authorization="") == 401
    (gateway.directory / name).write_text(before)
    await gateway.engine.rebuild()
    assert await status(gateway, "ann") == 200


@pytest.mark.parametrize(("secret", "code"), [("key-of-ann", 200), ("${NOT_SET}", 401)])
async def test_a_first_key_closes_an_open_server_beside_a_mistake(start, secret, code):
    gateway = await start()
    gateway.write_config({"keys": {"ann": {"key": secret}}, "nonsense": 1})
    await gateway.engine.rebuild()
    assert [await status(gateway, name) for name in ("ann", "bob")] == [code, 401]
