"""Finds the project that a command was started inside, as git finds its repository."""

import json
import os
import stat
import sys
import time
from functools import cache
from pathlib import Path

from agentpier.cli import terminal
from agentpier.config.environment import Environment
from agentpier.config.file import DEFAULT_PATHS, find_config
from agentpier.config.settings import DATA_DIR, PREFIX
from agentpier.config.setup import Sources
from agentpier.core.errors import ConfigError

_STARTED = time.time()
_DOTENV = Path(".env")


def project_sources(**overrides: object) -> Sources:
    """A path that was typed, in a flag or a variable, still starts from the working folder."""
    folder, typed = project_folder(), Environment()
    if folder != Path.cwd():
        for name in ("config", "data_dir"):
            if path := overrides.get(name) or typed.get(PREFIX + name):
                overrides[name] = Path(str(path)).expanduser().absolute()
    sources = Sources(folder, overrides=overrides)
    if words := _files_used(sources):
        _say_once(words)
    return sources


def project_folder() -> Path:
    return _search(Path.cwd())


def config_file(sources: Sources, environment: Environment) -> Path | None:
    """The YAML file that would be read, found without reading any other setting."""
    named = sources.overrides.get("config") or environment.get("AP_CONFIG")
    return find_config(Path(str(named)) if named else None, sources.directory)


@cache
def _search(start: Path) -> Path:
    """The nearest folder with a `.env` or a config, within a repository and the home folder."""
    is_projects_config = start.name == "config" and _files_in(start) == [start / DEFAULT_PATHS[0]]
    if _files_in(start) and not (is_projects_config and os.path.lexists(start.parent / _DOTENV)):
        return start
    home = Path(os.path.realpath(os.path.expanduser("~")))  # noqa: PTH111 (it never raises)
    for below, folder in zip((start, *start.parents), start.parents, strict=False):
        if below == home or os.path.lexists(below / ".git"):
            break
        if files := _files_in(folder):
            if not (objection := _objection(start, folder, files)):
                return folder
            terminal.warn(f"{files[0]} is not used, because {objection}.")
            break
    return start


def _files_in(folder: Path) -> list[Path]:
    # A folder called `.env` is a virtual environment. `Path.is_file` raises in a closed folder.
    paths = (folder / name for name in (_DOTENV, *DEFAULT_PATHS))
    return [path for path in paths if os.path.isfile(path)]  # noqa: PTH113


def _objection(start: Path, folder: Path, files: list[Path]) -> str | None:
    """Why a parent's files must not be used, if there is a reason.

    A config runs programs and chooses who gets the keys, so it must be the user's own.
    """
    if (start / DATA_DIR).is_dir():
        return f"this folder has keys and spend of its own in {DATA_DIR}"
    for path in dict.fromkeys([*files, *(file.parent for file in files), folder]):
        link, target = path.lstat(), path.stat()
        owners = {os.geteuid(), 0} if stat.S_ISDIR(target.st_mode) else {os.geteuid()}
        if not {link.st_uid, target.st_uid} <= owners:
            return f"another user owns {path}"
        if target.st_mode & stat.S_IWOTH:
            return f"every user can write to {path}"
    return None


def _files_used(sources: Sources) -> str | None:
    """A line that names the files in use.

    A parent folder's files are always named, and those of the working folder only on a terminal.
    """
    if sources.directory == Path.cwd() and not (sys.stderr and sys.stderr.isatty()):
        return None
    dotenv = sources.directory / _DOTENV
    try:
        environment = Environment(dotenv=dotenv)
    except ConfigError:  # The command reports it.
        environment = Environment()
    config = config_file(sources, environment)
    if used := [str(path) for path in (dotenv, config) if path and path.is_file()]:
        words = f"Using {' and '.join(used)}."
        if environment.get("AP_LOG_FORMAT", "").lower() == "json":
            words = json.dumps({"time": _STARTED, "level": "info", "message": words})
        return words
    return None


@cache
def _say_once(words: str) -> None:
    terminal.note(words)
