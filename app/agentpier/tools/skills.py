"""Skills in the Agent Skills format: listed in the prompt, and loaded by the model when needed."""

import logging
import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import yaml

from agentpier.config.environment import read_text
from agentpier.config.schema import InlineSkill
from agentpier.core.errors import ConfigError
from agentpier.core.messages import Image, Json
from agentpier.tools.files import reading
from agentpier.tools.files.hiding import real, scan
from agentpier.tools.files.places import Place, place_of
from agentpier.tools.files.toolset import FileTools, Positive
from agentpier.tools.files.workspace import Workspace
from agentpier.tools.last_good import LastGood
from agentpier.tools.python import tool
from agentpier.tools.toolset import ToolContext, ToolError, Toolset

logger = logging.getLogger(__name__)

_LISTED_FILES = 100
_DEEPEST = 6
_MOST_FOLDERS = 5000
_HIDDEN_COLLECTIONS = frozenset({
    ".agents", ".claude", ".codex", ".curated", ".cursor", ".experimental", ".github", ".system",
})  # fmt: skip
_INSTALLED = ("node_modules", "site-packages", "__pycache__")
_LEFT_OUT = "The skill is left out."
_OWNERS = "the file that has each skill's name"
_FENCE = re.compile(r"^[^\S\n]*-{3,}[^\S\n]*$", re.MULTILINE)
_KEY = re.compile(r"""^ ?["']?(\w[\w-]*)["']?[^\S\n]*:""", re.MULTILINE)
_COMMENT = re.compile(r"^#.*|[ \t]#(?!\S).*", re.MULTILINE)


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    """When to use it. This is all that the model sees until it loads the skill."""
    body: str
    folder: Path | None = None
    """Where the files that the body refers to are."""


def load_skills(entries: Sequence[Path | InlineSkill], last_good: LastGood) -> list[Skill]:
    """Each path is a SKILL.md, a skill's folder, or a folder with such folders below it."""
    found: dict[Path | int, Skill] = {}
    for number, entry in enumerate(entries):
        if isinstance(entry, InlineSkill):
            found[number] = Skill(entry.name, entry.description, entry.body)
            continue
        files, folders = _discover(entry)
        for file in files:
            if skill := last_good.load(real(file), partial(_read_skill, file), _LEFT_OUT):
                found[real(file)] = skill
        _warn_of_gaps(files, folders)
    # A copy that is made to start a new skill must not take the name from its original.
    owners = {name: key for name, key in last_good.earlier.get(_OWNERS, {}).items() if key in found}
    owners = {name: key for name, key in owners.items() if found[key].name.casefold() == name}
    for key, skill in found.items():
        if (owner := owners.setdefault(skill.name.casefold(), key)) != key:
            places = " and ".join(str(found[each].folder or "the config") for each in (owner, key))
            last_good.report(
                f"Two skills are named `{skill.name}`, in {places}. Rename one. Until then the "
                "second is left out."
            )
    last_good.kept[_OWNERS] = owners
    return [skill for key, skill in found.items() if owners[skill.name.casefold()] == key]


def skill_files(entries: Sequence[Path | InlineSkill]) -> list[Path]:
    """The files and folders whose modification time changes when the skills do."""
    paths: list[Path] = []
    for entry in entries:
        if isinstance(entry, Path):
            files, folders = _discover(entry)
            paths += [*folders, *files]
    return paths


def skills_prompt(skills: Sequence[Skill]) -> str:
    if not skills:
        return ""
    lines = [f"- {skill.name}: {' '.join(skill.description.split())}" for skill in skills]
    lead = "Before a task that one of these skills covers, call load_skill and follow what it says."
    return "\n".join([lead, *lines])


def skills_toolset(skills: Sequence[Skill], hidden: Sequence[Path] = ()) -> Toolset:
    """`hidden` keeps the gateway's own files out of sight, should a skill's folder hold them."""
    by_name = {skill.name.casefold(): skill for skill in skills}
    hidden = [real(path) for path in hidden]

    def find(name: str) -> Skill:
        if (skill := by_name.get(name.strip().casefold())) is None:
            names = ", ".join(skill.name for skill in skills)
            raise ToolError(f"There is no skill named {name!r}. The skills are: {names}.")
        return skill

    def view(skill: Skill) -> Workspace:
        if skill.folder is None or not skill.folder.is_dir():
            raise ToolError(f"The skill {skill.name} has no files.")
        folder = real(skill.folder)
        return Workspace(folder, [path for path in hidden if folder in path.parents])

    @tool(title="Load a skill", read_only=True, open_world=False)
    def load_skill(name: str) -> str:
        """Load a skill's instructions, by its name in the list of skills."""
        skill, files = find(name), []
        with suppress(ToolError):
            files = list(islice(_other_files(view(skill)), _LISTED_FILES + 1))
        if not files:
            return skill.body or skill.description
        listed = ", ".join(files[:_LISTED_FILES]) + " and more" * (len(files) > _LISTED_FILES)
        return f"{skill.body}\n\n[Files of this skill, for read_skill_file: {listed}]"

    @tool(title="Read a skill's file", read_only=True, open_world=False)
    def read_skill_file(name: str, path: str, start_line: Positive = 1) -> str | Image:
        """Read a file that belongs to a skill.

        Args:
            name: The skill's name.
            path: The file's path within the skill's folder.
        """
        return reading.read(view(find(name)), path, start_line, reading.MAX_LINES)

    def locate(arguments: Json, context: ToolContext) -> dict[str, Place]:
        try:
            return {"path": place_of(view(find(arguments["name"])), arguments["path"])}
        except ToolError:
            return {}  # The tool will say what is wrong.

    return FileTools([load_skill, read_skill_file] if skills else [], {"read_skill_file": locate})


def _other_files(folder: Workspace) -> Iterator[str]:
    for entry in folder.walk():
        if not entry.is_folder and entry.path.lower() != "skill.md" and entry.size() is not None:
            yield entry.path


def _discover(entry: Path) -> tuple[list[Path], list[Path]]:
    """The skill files that a path stands for, and the folders that were looked in."""
    if not os.path.isdir(entry):  # noqa: PTH112 (pathlib's raises if a folder above is closed)
        return [entry], []
    files: list[Path] = []
    folders, seen = [entry], {real(entry)}
    for folder in folders:  # The list grows meanwhile, so the nearest are looked in first.
        children = sorted(scan(folder), key=lambda child: child.name)
        if own := [Path(child.path) for child in children if child.name.lower() == "skill.md"]:
            files += own  # Whatever lies below a skill is that skill's own.
        elif len(folder.parts) - len(entry.parts) < _DEEPEST:
            for inner in (Path(child.path) for child in children if _may_hold_skills(child)):
                if len(folders) < _MOST_FOLDERS and real(inner) not in seen:
                    seen.add(real(inner))
                    folders.append(inner)
    return sorted(files), folders


def _may_hold_skills(child: os.DirEntry[str]) -> bool:
    is_hidden = child.name.startswith(".") and child.name not in _HIDDEN_COLLECTIONS
    return not is_hidden and child.name not in _INSTALLED and os.path.isdir(child)  # noqa: PTH112


def _warn_of_gaps(files: list[Path], folders: list[Path]) -> None:
    if len(folders) == _MOST_FOLDERS:
        message = "Skills are looked for in only %d folders of %s. Name their own folders."
        logger.warning(message, _MOST_FOLDERS, folders[0])
    fruitful = {parent for file in files for parent in file.parents}
    for folder in [inner for inner in folders[1:] if inner.parent == folders[0]] or folders:
        if folder not in fruitful:
            logger.warning("%s is not a skill: it holds no file named SKILL.md.", folder)


def _read_skill(path: Path) -> Skill:
    before, *parts = _FENCE.split(read_text(path), maxsplit=2)
    if before.strip() or len(parts) < 2:
        raise ConfigError(
            f"{path} must start with a line `---`, then `name:` and `description:`, then "
            "another line `---`."
        )
    fields = _fields(parts[0], path)
    if not fields.get("description"):
        raise ConfigError(f"{path} has no `description:`. Say there when to use the skill.")
    name = fields.get("name") or path.absolute().parent.name
    return Skill(name, fields["description"], parts[1].strip(), path.parent)


def _fields(header: str, path: Path) -> dict[str, str]:
    """Reads only the two fields that matter: many headers are not valid YAML as a whole."""
    _, *parts = _KEY.split(textwrap.dedent(header))
    fields: dict[str, str] = {}
    for key, value in zip(map(str.lower, parts[::2]), map(str.strip, parts[1::2]), strict=True):
        if key in fields:
            raise ConfigError(f"{path}: `{key}` is given twice.")
        if key in ("name", "description"):
            fields[key] = " ".join(_scalar(value, key, path).split())
    return fields


def _scalar(value: str, key: str, path: Path) -> str:
    # YAML would refuse the colon in "Use when: asked", and drop the rest of "issue #12".
    if not value.startswith(("'", '"', "|", ">")):
        return _COMMENT.sub("", value)
    try:
        return str(yaml.load(f"value: {value.expandtabs(2)}", yaml.BaseLoader)["value"])
    except yaml.YAMLError:
        raise ConfigError(
            f"{path}: `{key}` is not valid YAML. Put quotes around all of it or none of it, and "
            "indent any further lines."
        ) from None
