import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from agentpier.config.schema import InlineSkill
from agentpier.tools.last_good import LastGood
from agentpier.tools.skills import Skill, load_skills, skill_files, skills_prompt, skills_toolset
from agentpier.tools.toolset import ToolError
from tests.support.toolsets import call, put

DESCRIPTION = "Fill forms. Use when: asked, as in ticket #12."
CLEAN = f"---\nname: pdf\ndescription: {DESCRIPTION}\n---\n\n# Steps\n\n---\nname: body\n"
INLINE = InlineSkill(name="tone", description="How to\nwrite.", body="Plainly.")


def skills_in(entries):
    return load_skills(entries, LastGood())


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\ufeff" + CLEAN,
        "\n\n" + CLEAN.replace("---\n", "--- \n", 2),
        CLEAN.replace(DESCRIPTION, f'"{DESCRIPTION}"').replace("pdf", "'pdf'"),
        CLEAN.replace(DESCRIPTION, f">-\n  {DESCRIPTION}"),
        CLEAN.replace(DESCRIPTION, f"|\n\t{DESCRIPTION}"),
        CLEAN.replace(" Use", "\n  Use"),
        CLEAN.replace("name: pdf", "NAME :  pdf  # short").replace("description", "Description"),
        CLEAN.replace("name: pdf\n", ""),
        CLEAN.replace("name: pdf\n", "  name:pdf\n  "),
        CLEAN.replace("pdf\n", "pdf\nhint: [a] [b]\nmetadata:\n  name: other\n# A comment.\n"),
    ],
)
def test_a_skill_reads_the_same_however_it_was_saved(tmp_path, text):
    folder = put(tmp_path, {"pdf/Skill.MD": text}).parent
    assert skills_in([tmp_path]) == [
        Skill("pdf", DESCRIPTION, "# Steps\n\n---\nname: body", folder)
    ]


@given(
    st.lists(st.text("aé:#'\"-|>{[\\1", min_size=1), min_size=1, max_size=30),
    st.sampled_from("'\"|>"),
)
def test_what_yaml_quotes_is_read_back(tmp_path_factory, words, style):
    description = " ".join(words)
    header = yaml.dump({"description": description}, default_style=style, width=30)
    path = put(tmp_path_factory.getbasetemp(), {"quoted/SKILL.md": f"---\n{header}---\n"})
    assert skills_in([path])[0].description == description


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# No header", "must start with a line `---`"),
        ("---\nname: a\ndescription: b\n", "another line `---`"),
        ("---\nname: a\ndescripton: b\n---\n", "has no `description:`"),
        ("---\nname: a\nName: b\n---\n", "`name` is given twice"),
        ('---\ndescription: "open\n---\n', "`description` is not valid YAML"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_skill_names_its_file_and_the_cause(tmp_path, text, message):
    assert load_skills([put(tmp_path, {"SKILL.md": text})], loaded := LastGood()) == []
    assert re.search(rf"SKILL\.md.*{message}.* left out", loaded.problems[0])


def test_a_file_its_folder_and_their_parent_are_one_skill(tmp_path):
    file = put(tmp_path, {"pdf/SKILL.md": CLEAN})
    skills = skills_in([file, INLINE, file.parent, tmp_path])
    assert [skill.name for skill in skills] == ["pdf", "tone"]


def test_a_copy_of_a_skill_does_not_take_its_name(tmp_path):
    put(tmp_path, {"b/SKILL.md": CLEAN})
    load_skills([tmp_path], loaded := LastGood())
    put(tmp_path, {"a/SKILL.md": CLEAN})
    for _ in range(2):
        (skill,) = load_skills([tmp_path], loaded := LastGood(loaded))
        assert skill.folder.name == "b"
        assert re.match(r"Two skills are named `pdf`, in .*b and .*a", loaded.problems[0])


def test_a_folder_without_a_skill_file_is_logged(tmp_path, caplog):
    put(tmp_path, {"pdf/SKILL.md.txt": CLEAN})
    assert skills_in([tmp_path]) == []
    assert "pdf is not a skill" in caplog.text


def test_the_watched_paths_cover_skills_yet_to_come(tmp_path):
    put(tmp_path, {"a/SKILL.md": "broken", "a/other.md": "", "b/draft.md": ""})
    watched = skill_files([tmp_path, INLINE, tmp_path / "gone"])
    assert watched == [tmp_path / name for name in ("", "a", "b", "a/SKILL.md", "gone")]


def test_the_prompt_has_names_and_descriptions_only():
    prompt = skills_prompt(skills_in([INLINE]))
    assert prompt.endswith("\n- tone: How to write.")
    assert "Plainly" not in prompt
    assert skills_prompt([]) == ""


async def test_the_model_loads_a_body_and_the_files_beside_it(tmp_path):
    put(tmp_path, {"pdf/SKILL.md": CLEAN, "pdf/docs/forms.md": "Sign.", "pdf/.env": "KEY=1"})
    tools = skills_toolset(skills_in([tmp_path, INLINE]))
    assert await call(tools, "load_skill", name="tone") == "Plainly."
    loaded = await call(tools, "load_skill", name="PDF")
    assert loaded.startswith("# Steps")
    assert loaded.endswith("read_skill_file: docs/forms.md]")
    assert await call(tools, "read_skill_file", name="pdf", path="docs/forms.md") == "Sign."
    with pytest.raises(ToolError, match="The skills are: pdf, tone"):
        await call(tools, "load_skill", name="other")
    with pytest.raises(ToolError, match="has no files"):
        await call(tools, "read_skill_file", name="tone", path="a")


@pytest.mark.parametrize("path", ["../beside.txt", "link", ".env", "agentpier.yaml"])
async def test_a_skills_files_stop_at_its_folder(tmp_path, path):
    put(tmp_path, {"beside.txt": "x", "pdf/.env": "x", "pdf/agentpier.yaml": "x"})
    folder = put(tmp_path, {"pdf/SKILL.md": CLEAN}).parent
    (folder / "link").symlink_to(tmp_path / "beside.txt")
    tools = skills_toolset(skills_in([folder]), [folder, folder / "agentpier.yaml"])
    with pytest.raises(ToolError, match=r"outside|does not exist"):
        await call(tools, "read_skill_file", name="pdf", path=path)


def test_skills_are_found_at_any_depth_of_a_collection_and_once(tmp_path, caplog):
    found = ("flat", "writing/deep", ".curated/chosen", "plugins/a/skills/deeper")
    passed_over = ("flat/examples/own", "writing/node_modules/theirs", ".git/old", "1/2/3/4/5/6/7")
    text = "---\ndescription: D\n---\n"
    put(tmp_path, {f"{folder}/SKILL.md": text for folder in (*found, *passed_over)})
    (tmp_path / "writing/loop").symlink_to(tmp_path)
    assert {skill.name for skill in skills_in([tmp_path])} == {"flat", "deep", "chosen", "deeper"}
    assert tmp_path / "plugins/a/skills" in skill_files([tmp_path])
    assert [record.args for record in caplog.records] == [(tmp_path / "1",)]


def test_the_search_for_skills_is_bounded(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("agentpier.tools.skills._MOST_FOLDERS", 3)
    put(tmp_path, {f"{name}/SKILL.md": "---\ndescription: D\n---\n" for name in "abcd"})
    assert [skill.name for skill in skills_in([tmp_path])] == ["a", "b"]
    assert "only 3 folders" in caplog.text
