"""A broken file costs only what depends on it."""

import pytest

from agentpier.config.setup import Sources
from agentpier.core.errors import ConfigError
from agentpier.tools.contributions import Contributions
from agentpier.tools.toolkit import Toolkit
from tests.support.gateway import openai_env
from tests.support.kitchen import results
from tests.support.toolsets import call, put
from tests.support.upstream import Call, Reply

FILES = {
    "shop.py": "import agentpier\n@agentpier.tool\ndef price(): return 'Three.'",
    "gates.py": "import agentpier\n@agentpier.gate\ndef lenient(call): return None",
    "prompt.py": "def system_prompt(context): return 'Be brief.'",
    "skills/tone/SKILL.md": "---\ndescription: How to write.\n---\nPlainly.",
}
PROFILES = {
    "shop": {"tools": ["shop.*"], "approve": ["shop.price"]},
    "prompted": {"system_prompt": {"python": "prompt.py"}},
    "skilled": {"tools": ["skills.*"]},
    "timed": {"tools": ["clock.*"]},
}
CONFIG = {
    "python_tools": "shop.py",
    "python_gates": "gates.py",
    "skills": "skills",
    "profiles": {name: {"model": "gpt-4o", **own} for name, own in PROFILES.items()},
}


@pytest.mark.parametrize(
    ("broken", "failures"),
    [
        ("shop.py", {"shop": "toolset_unavailable"}),
        ("prompt.py", {"prompted": "prompt_failed"}),
        ("skills/tone/SKILL.md", {}),
    ],
)
async def test_a_broken_file_fails_only_its_own_profiles(start, upstream, broken, failures):
    gateway = await start(CONFIG, openai_env(upstream), FILES | {broken: "def ("})
    upstream.script(*[Reply("ok")] * (len(PROFILES) - len(failures)))
    answers = {name: await gateway.post(name) for name in PROFILES}
    assert {n: a.json()["error"]["code"] for n, a in answers.items() if a.is_error} == failures
    assert not any(str(gateway.directory) in answer.text for answer in answers.values())
    (problem,) = gateway.engine.runtime.toolkit.problems
    assert broken in problem


async def test_gates_that_never_loaded_refuse_every_call(start, upstream):
    gateway = await start(CONFIG, openai_env(upstream), FILES | {"gates.py": "def ("})
    upstream.script(Reply(calls=[Call("now", {})]), Reply("ok"))
    await gateway.chat("timed")
    assert "`gates.py` did not load" in results(upstream.last)[0]
    assert not gateway.events_of("agent.tool.start")


async def test_the_last_good_version_lasts_until_the_file_is_mended(start, upstream):
    gateway = await start(CONFIG, openai_env(upstream), FILES)
    setup, first = gateway.engine.runtime.setup, gateway.engine.runtime.toolkit
    put(gateway.directory, dict.fromkeys(FILES, "def ("))
    later = Toolkit(setup, Contributions(), Toolkit(setup, Contributions(), first))
    assert ["last good version" in problem for problem in later.problems] == [True] * 4
    assert (later.gates, later.prompt("prompted")) == (first.gates, first.prompt("prompted"))
    assert await call(later.toolsets["shop"], "price") == "Three."
    assert await call(later.toolsets["skills"], "load_skill", name="tone") == "Plainly."

    put(gateway.directory, FILES | {"shop.py": FILES["shop.py"].replace("Three", "Four")})
    mended = Toolkit(setup, Contributions(), later)
    assert (mended.problems, await call(mended.toolsets["shop"], "price")) == ([], "Four.")


@pytest.mark.parametrize("key", ["python_tools", "python_gates", "skills"])
def test_a_path_that_leads_nowhere_stops_only_the_first_start(tmp_path, key):
    running = Toolkit(Sources(tmp_path, {}).read(), Contributions())
    put(tmp_path, {"agentpier.yaml": f"{key}: gone"})
    setup = Sources(tmp_path, {}).read()
    assert "gone cannot be read" in Toolkit(setup, Contributions(), running).problems[0]
    with pytest.raises(ConfigError, match="gone cannot be read"):
        Toolkit(setup, Contributions())
