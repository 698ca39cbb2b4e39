"""The manual's examples run, and its reference tables are complete."""

import re
import subprocess
import sys
import tomllib

import pytest

from agentpier.config.mcp_server import McpServerConfig
from agentpier.config.profile import Profile
from agentpier.config.schema import Config, KeyConfig, ProviderConfig
from agentpier.config.settings import Settings
from agentpier.config.setup import Sources
from tests.support.gateway import openai_env
from tests.support.guide_reader import GUIDES
from tests.support.kitchen import results
from tests.support.outside import ROOT, clean_environment
from tests.support.upstream import Call, Reply

README, CHANGELOG = ROOT / "README.md", ROOT / "CHANGELOG.md"
PERFORMANCE, ARCHITECTURE = ROOT / "docs/performance.md", ROOT / "docs/architecture.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
"""The reference. The guides have tests of their own."""
EVERY_PAGE = [*PAGES, *sorted(GUIDES.glob("*.md")), CHANGELOG]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def files_of(page):
    """The examples whose first line names a file; of several with one name, the first."""
    found = {}
    for text in blocks(page, r"\w+"):
        if named := re.match(r"(?:#|<!--) ([\w/]+\.\w+)(?: -->)?\n", text):
            found.setdefault(named[1], text[named.end() :])
    return found


CONFIGS = [
    pytest.param(text, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, text in enumerate(blocks(page, "yaml"))
    if re.search(rf"^({'|'.join(Config.model_fields)}):", text, re.MULTILINE)
]


@pytest.mark.parametrize("text", CONFIGS)
def test_a_config_example_is_valid(text, tmp_path):
    (tmp_path / "agentpier.yaml").write_text(text)
    variables = dict.fromkeys(re.findall(r"\$\{(\w+)\}", text), "0" * 64)
    assert Sources(tmp_path, variables).read().config.model_fields_set


@pytest.mark.parametrize("program", blocks(ROOT / "docs/library.md", "python"), ids=lambda _: "")
def test_a_library_example_runs(program, tmp_path):
    command = [sys.executable, "-W", "error", "-c", program]
    done = subprocess.run(
        command, cwd=tmp_path, env=clean_environment(tmp_path), capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")


async def test_the_tools_page_works_as_one_project(start, upstream):
    env = openai_env(upstream) | {"AP_MODEL": "gpt-4o"}
    gateway = await start(env=env, files=files_of(ROOT / "docs/tools.md"))
    calls = [Call("forecast", {"city": "Oslo", "days": 9}), Call("load_skill", {"name": "haiku"})]
    calls.append(Call("write_file", {"path": "run.sh", "content": ""}))
    upstream.script(Reply(calls=calls), Reply("ok"))
    await gateway.chat("helper")
    weather, skill, script = results(upstream.last)
    assert weather.startswith("Sunny in Oslo.") and "syllables" in skill and "not allowed" in script
    assert "working for admin" in upstream.last["messages"][0]["content"]


def test_every_setting_and_key_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    names = [f"AP_{name.upper()}" for name in Settings.model_fields]
    for section in (Config, Profile, KeyConfig, ProviderConfig, McpServerConfig):
        names += section.model_fields
    assert [name for name in names if not re.search(rf"`{name}`|\b{name}:", text)] == []


def test_every_error_code_and_header_is_documented():
    source = "".join(path.read_text() for path in (ROOT / "app").rglob("*.py"))
    names = re.findall(r'\bcode ?= ?"(\w+)"', source) + re.findall(r"x-agentpier-[\w-]+", source)
    reference = (ROOT / "docs/http.md").read_text()
    assert names and {name for name in names if name not in reference} == set()


@pytest.mark.parametrize("page", EVERY_PAGE, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page_and_the_guides_first():
    index = README.read_text().partition("## Guides")[2]
    listed = [ROOT / path for path in re.findall(r"\]\(([\w/-]+\.md)\)", index)]
    assert sorted(listed) == sorted(set(EVERY_PAGE) - {README})
    guides = set(GUIDES.glob("*.md"))
    assert set(listed[: len(guides)]) == guides


# A limit is a number too, so a measurement is known by the company that it keeps.
MEASURED = re.compile(
    r"µs|EPYC|Xeon|\bGHz|\b[Mm]edians? (of|for)|\bp(50|99)\b|\btook (about )?\d"
    r"|\d m?s of CPU|\d\.\d+ ms|\d times (less|more|faster)|\d% (less|more|faster|fewer)"
)


def test_measured_figures_stand_only_on_their_page():
    assert MEASURED.search(PERFORMANCE.read_text())
    others = set(EVERY_PAGE) - {PERFORMANCE, README}
    assert {page.name: m[0] for page in others if (m := MEASURED.search(page.read_text()))} == {}


def test_no_page_states_a_goal():
    assert [p.name for p in EVERY_PAGE if re.search(r"\bgoals?\b", p.read_text(), re.I)] == []


def test_the_architecture_page_has_the_real_layers_and_files():
    text = ARCHITECTURE.read_text()
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]
    layers = text.partition("## Layers")[2].partition("##")[0]
    assert re.findall(r"^\| `(\w+)`", layers, re.MULTILINE) == contracts["contracts"][0]["layers"]
    package = ROOT / "app/agentpier"
    folders = (package, package / "runs/detached", ROOT)
    named = re.findall(r"`([\w/]+(?:\.py|/))`", text)
    assert named and [n for n in named if not any((f / n).exists() for f in folders)] == []


def test_the_changelog_says_nothing_twice():
    """Its lines are merged by union, which keeps both versions of one that two people changed."""
    lines = re.findall(r"^(?:- |\| (?!Change))(.{45})", CHANGELOG.read_text(), re.MULTILINE)
    assert lines and {line for line in lines if lines.count(line) > 1} == set()
