"""A file that is still being written is never applied."""

import asyncio
import itertools
import sys
from contextlib import suppress
from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentpier.config.schema import Config
from agentpier.config.setup import Sources
from agentpier.core.errors import ConfigError, Unauthorized
from agentpier.runtime import doubt, watch
from agentpier.runtime.edits import Edits
from agentpier.runtime.keys import digest
from agentpier.runtime.loading import BuildInputs, load_setup
from agentpier.runtime.narrowing import loosens, narrowed
from agentpier.runtime.watch import Stamps
from agentpier.tools.contributions import Contributions
from agentpier.tools.tool_list import matches
from tests.support.gateway import eventually, openai_env
from tests.support.kitchen import TOOLS, started
from tests.support.outside import clean_environment
from tests.support.upstream import Call, Reply

REAL_WAITS = doubt.WAITS
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who is writing")

PROFILES = """\
profiles:
  helper:
    model: gpt-4o
    tools: [clock.*]
    rate_limits:
      clock.now: 20
    deny:
      - clock.convert_time
    approve:
      - ${GUARDED:-clock.convert_time}
"""
KEYS = """\
keys:
  ann:
    key: key-of-ann
    models:
      - helper
    rpm: 60
  bob:
    key: ${BOB:-default-of-bob}
    rpm: 60
"""
CAT = "  cat:\n    key: key-of-cat\n    rpm: 6\n"
DOTENV = "BOB=key-of-bob\nGUARDED=clock.now\nAP_API_KEY=key-of-admin\nAP_ALLOWED_HOSTS=a.example\n"
SECRETS = [
    secret[:length]
    for secret in ("key-of-ann", "key-of-bob", "key-of-cat", "key-of-admin", "default-of-bob")
    for length in range(1, len(secret) + 1)
]


def access(loaded):
    """Everything of a sample that a setup allows."""
    setup, allowed = loaded.snapshot.setup, set()
    for secret in SECRETS:
        with suppress(Unauthorized):
            caller = loaded.keys.identify(digest(secret))
            allowed.add((secret, caller.is_admin))
            if key := loaded.keys.limits.get(caller.name):
                allowed |= {(secret, n) for n in (6, 60, 600) if n <= (key.rpm or n)}
                allowed |= {(secret, "any model")} if "*" in key.models else set()
    for (name, profile), tool in itertools.product(
        setup.config.profiles.items(), ("clock.now", "clock.convert_time")
    ):
        if matches(tool, profile.tools) and not matches(tool, [rule.tool for rule in profile.deny]):
            allowed |= {(name, tool, n) for n in (20, 200) if n <= profile.rate_limits.get(tool, n)}
            is_held = matches(tool, [rule.tool for rule in profile.approve])
            allowed |= set() if is_held else {(name, tool, "unapproved")}
    return allowed | (set() if setup.settings.allowed_hosts else {"any host"})


@pytest.mark.parametrize(
    ("name", "config", "final"),
    [
        ("agentpier.yaml", PROFILES + KEYS, PROFILES + KEYS),
        ("agentpier.yaml", KEYS + PROFILES, KEYS + PROFILES),
        ("agentpier.yaml", KEYS + PROFILES, PROFILES + KEYS.replace("ann", "cat")),
        (
            "agentpier.yaml",
            PROFILES + KEYS,
            PROFILES + KEYS + CAT,
        ),
        ("agentpier.yaml", PROFILES + KEYS, "# A\n" * 9 + PROFILES + KEYS),
        (".env", PROFILES + KEYS, DOTENV),
        (".env", PROFILES + KEYS, DOTENV.replace("admin", "cat")),
    ],
    ids=["keys last", "keys first", "reordered", "a key added", "longer", "variables", "rotated"],
)
def test_no_beginning_of_a_file_allows_more(tmp_path, monkeypatch, name, config, final):
    monkeypatch.setattr(doubt, "WAITS", REAL_WAITS)
    # The files stay as they are for half a second, and then the test's clock stands still.
    monkeypatch.setattr(
        "agentpier.runtime.edits._Seen.age", property(lambda s: 0.5 if s.since > 0 else 1e9)
    )
    inputs = BuildInputs(
        Sources(tmp_path, clean_environment(tmp_path)), Contributions(lambda: None)
    )
    (tmp_path / "agentpier.yaml").write_text(config)
    (tmp_path / ".env").write_text(DOTENV)
    good = load_setup(inputs, (first := Stamps()).add)
    (tmp_path / name).write_text(final)
    before, after = access(good), access(load_setup(inputs, Stamps().add))
    # Every line's end and the characters beside it, and every fourth one in between.
    lengths = [n for n in range(len(final)) if n % 4 == 0 or "\n" in final[max(n - 1, 0) : n + 2]]
    for length in lengths:
        (tmp_path / name).write_text(final[:length])
        edits, stamps = Edits(inputs.sources, good.snapshot.setup, first), Stamps()
        edits.look(stamps)
        in_force = edits.take_away(good) or good
        with suppress(ConfigError):
            loaded = load_setup(inputs, stamps.add, in_force)
            edits.look(stamps)
            if edits.is_ripe(in_force, loaded.snapshot.setup, stamps):
                in_force = loaded
        assert before & after <= access(in_force) <= before | after, final[:length]


PATTERNS = st.lists(st.text("ab*?", min_size=1, max_size=3), max_size=3)
NAMES = ["".join(name) for n in (1, 2, 3) for name in itertools.product("ab", repeat=n)]


@given(PATTERNS, PATTERNS)
def test_narrowing_never_allows_what_either_side_does_not(tmp_path_factory, old, new):
    setup = Sources(tmp_path_factory.getbasetemp(), {}).read()

    def allowing(models):
        config = Config.model_validate({"keys": {"ann": {"key": "k", "models": models}}})
        return type(setup)(setup.environment, setup.settings, config, setup.directory)

    def matched(patterns):
        return {name for name in NAMES if any(fnmatchcase(name, p) for p in patterns)}

    both = narrowed(allowing(old), allowing(new), is_open=False).config.keys["ann"].models
    assert matched(both) <= matched(old) & matched(new)
    assert matched(new) <= matched(old) or loosens(allowing(old), allowing(new), is_open=False)
    assert not loosens(allowing(old), allowing(old), is_open=False)


HEAD = """\
python_tools: [kit.py]
python_gates: [gates.py]
keys:
  ann: {key: key-of-ann}
profiles:
  helper:
    model: gpt-4o
    system_prompt: {file: rules.md}
    tools: [kit.*]
"""
GATES = """\
from agentpier import Verdict, gate
@gate
def no_booms(call):
    return Verdict.deny("no") if call.name == "explode" else None
"""
PIECES = {
    "agentpier.yaml": (HEAD, "    deny: [kit.add]\n"),
    ".env": ("OTHER=1\n", "AP_API_KEY=key-of-admin\n"),
    "gates.py": (GATES, GATES.replace("no_booms", "no_writes").replace("explode", "write")),
    "rules.md": ("Be kind.\n", "Tell no secret.\n"),
    "kit.py": (TOOLS, "@tool\ndef last(): ...\n"),
}


@pytest.fixture
async def gateway(start, upstream):
    upstream.default = Reply("ok")
    files = {name: "".join(pieces) for name, pieces in PIECES.items()}
    gateway = await start(None, openai_env(upstream), files)
    gateway.http.headers["authorization"] = "Bearer key-of-admin"
    return gateway


async def assert_whole(gateway, upstream):
    upstream.script(Reply(calls=[Call("add", {"a": 1, "b": 2}), Call("write", {"path": "a"})]))
    assert (await gateway.post("helper", str(len(upstream.requests)))).status_code == 200
    assert not started(gateway)
    assert "no secret" in str(upstream.last) and "'last'" in str(upstream.last)


@linux_only
@pytest.mark.parametrize("name", PIECES)
async def test_a_writer_may_stall_with_the_file_open(gateway, upstream, monkeypatch, name):
    no_wait = dict.fromkeys(doubt.WAITS, doubt.Wait(0, 0, 0))
    monkeypatch.setattr(
        doubt, "WAITS", no_wait | {doubt.Doubt.UNFINISHED: REAL_WAITS[doubt.Doubt.UNFINISHED]}
    )
    with (gateway.directory / name).open("w") as file:
        print(PIECES[name][0], end="", file=file, flush=True)
        answer = await gateway.http.post("/runtime/rebuild")
        assert answer.status_code == 422 and "still open for writing" in answer.text
        await assert_whole(gateway, upstream)
        print(PIECES[name][1], end="", file=file, flush=True)
        await gateway.engine.rebuild()
    await eventually(lambda: gateway.engine.runtimes.status == "ready")


@pytest.mark.parametrize("name", PIECES)
async def test_a_writer_may_pause_between_pieces(gateway, upstream, monkeypatch, name):
    monkeypatch.setattr(doubt, "WAITS", REAL_WAITS)
    (gateway.directory / name).write_text(PIECES[name][0])
    rebuilding = asyncio.create_task(gateway.engine.rebuild())
    await asyncio.sleep(0.25)
    await assert_whole(gateway, upstream)
    assert not rebuilding.done()
    rebuilding.cancel()


async def test_an_edit_that_loosens_applies_in_the_end(gateway, upstream):
    (gateway.directory / "agentpier.yaml").write_text(HEAD)
    assert (await gateway.http.post("/runtime/rebuild")).status_code == 200
    upstream.script(Reply(calls=[Call("add", {"a": 1, "b": 2})]))
    await gateway.post("helper")
    assert started(gateway)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("agentpier.yaml", "gpt-4o", "gpt-4o-mini"),
        ("agentpier.yaml", "[kit.add]\n", "[kit.add]\n    approve: [kit.nap]\n  plain: {}\n"),
        ("agentpier.yaml", "key-of-ann}", "rotated, rpm: 5}"),
        (".env", "admin\n", "admin\nAP_MODEL=gpt-4o\n"),
        ("rules.md", "secret", "lie"),
    ],
)
async def test_a_harmless_edit_does_not_wait(gateway, monkeypatch, name, old, new):
    long = {why: doubt.Wait(*(s * 1000 for s in wait)) for why, wait in REAL_WAITS.items()}
    monkeypatch.setattr(doubt, "WAITS", long)
    path = gateway.directory / name
    path.write_text(path.read_text().replace(old, new))
    await eventually(lambda: gateway.engine.runtimes.builds == 2)


async def test_no_other_config_takes_the_place_of_one_that_is_gone(gateway, upstream):
    (gateway.directory / "config").mkdir()
    (gateway.directory / "config/agentpier.yaml").write_text("profiles: {helper: {}}")
    (gateway.directory / "agentpier.yaml").unlink()
    assert "empty or gone" in (await gateway.http.post("/runtime/rebuild")).text
    await assert_whole(gateway, upstream)


async def test_no_default_takes_over_from_an_empty_dotenv(start):
    gateway = await start(files={"agentpier.yaml": KEYS, ".env": "BOB=key-of-bob\n"})
    (gateway.directory / ".env").write_text("")
    await gateway.engine.rebuild()
    assert "empty or gone" in gateway.engine.runtimes.error
    answer = await gateway.http.get("/runs", headers={"authorization": "Bearer default-of-bob"})
    assert answer.status_code == 401


@linux_only
def test_a_writer_is_found_without_a_lease_too(tmp_path):
    with (tmp_path / "file").open("w"):
        assert watch.has_visible_writer(tmp_path / "file")
    with (tmp_path / "file").open():
        assert not watch.has_visible_writer(tmp_path / "file")


@linux_only
@pytest.mark.parametrize(
    ("held", "edited", "revoked", "kept"),
    [(".env", "agentpier.yaml", "ann", "admin"), ("agentpier.yaml", ".env", "admin", "ann")],
)
async def test_a_stalled_writer_holds_up_no_other_files_revocation(
    gateway, monkeypatch, held, edited, revoked, kept
):
    async def status(name):
        headers = {"authorization": f"Bearer key-of-{name}"}
        return (await gateway.post("gpt-4o", headers=headers)).status_code

    async def is_revoked():
        return await status(revoked) == 401

    monkeypatch.setattr(doubt, "WAITS", REAL_WAITS)
    with (gateway.directory / held).open("w") as file:
        print(PIECES[held][0].splitlines()[0], file=file, flush=True)
        path = gateway.directory / edited
        path.write_text(path.read_text().replace(f"key-of-{revoked}", "another-key"))
        await eventually(is_revoked)
        assert await status(kept) == 200
