"""Reads the file, writes the config, and says what became of each part."""

import json
import os
import shlex
import tomllib
from collections import deque
from contextlib import suppress
from pathlib import Path

import yaml

from agentpier.cli import terminal
from agentpier.cli.importing.draft import ConfigDraft
from agentpier.cli.importing.editors import import_editor
from agentpier.cli.importing.litellm_config import SECTIONS, LitellmImport, is_litellm
from agentpier.config.environment import Environment, read_text
from agentpier.config.file import DEFAULT_PATHS, find_config, parse_yaml
from agentpier.config.foreign import without_comments
from agentpier.config.schema import Config
from agentpier.core.errors import AgentpierError, ConfigError
from agentpier.core.messages import Json
from agentpier.providers.configured import configured_providers
from agentpier.routing.resolver import resolve
from agentpier.routing.route import Snapshot


def import_file(source: Path, output: Path | None) -> None:
    # A new file at the first usual place would hide one at the second.
    path = output or find_config(None, Path()) or DEFAULT_PATHS[0]
    draft = ConfigDraft(Environment(None, Path(".env")), path.absolute().parent)
    try:
        _fill(draft, source)
    except RecursionError:
        raise ConfigError(f"{source} is nested too deeply.") from None
    if not draft.config:
        _report(draft)
        raise ConfigError(f"{source} has no model or MCP server to import. Nothing was written.")
    _check_routes(draft)
    _write(path, draft)
    names = {"profiles": "profile", "providers": "provider", "mcp_servers": "MCP server"}
    counts = [(len(draft.config.get(key, ())), noun) for key, noun in names.items()]
    made = ", ".join(f"{count} {noun}{'s' * (count > 1)}" for count, noun in counts if count)
    terminal.show(f"Wrote {path}, with {made or 'no profile'}.")
    _report(draft)
    flag = "" if path in DEFAULT_PATHS else f" --config {shlex.quote(str(path))}"
    terminal.show("\nA secret that stood in the original stands in the new file too.")
    terminal.show(f"Check it with `agentpier doctor{flag}`.")


def _fill(draft: ConfigDraft, source: Path) -> None:
    document = _read(source)
    if is_litellm(document):
        LitellmImport(draft, _with_includes(draft, document, source)).run()
    elif not import_editor(draft, document, source):
        raise ConfigError(
            f"{source} is neither a LiteLLM config, which has `model_list`, nor an editor's MCP "
            "file, which has `mcpServers` or `servers`."
        )


def _read(path: Path) -> Json:
    text = read_text(path)
    document = None
    if path.suffix.lower() == ".toml":
        try:
            document = tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            raise ConfigError(f"{path} is not valid TOML: {error}.") from None
    elif text.lstrip().startswith(("{", "/")):
        text = without_comments(text)
        with suppress(ValueError):  # Editors allow a last comma, and so does YAML.
            document = json.loads(text)
    document = document or parse_yaml(text, path, SECTIONS, may_repeat_keys=True)
    if not (isinstance(document, dict) and document):
        raise ConfigError(f"{path} holds no settings.")
    return document


def _with_includes(draft: ConfigDraft, document: Json, source: Path) -> Json:
    """As in LiteLLM, an included list is appended, and any other value replaces the earlier one."""
    merged: Json = {}
    waiting, seen = deque([(source, document)]), {source.resolve()}
    while waiting:
        path, part = waiting.popleft()
        names = part.pop("include", None) or []
        for name in map(str, names if isinstance(names, list) else [names]):
            places = (folder / name for folder in (path.parent, source.parent))
            if (found := next(filter(Path.is_file, places), None)) is None:
                draft.leave_out(f"include.{name}", "There is no such file")
            elif found.resolve() not in seen:
                seen.add(found.resolve())
                waiting.append((found, _read(found)))
        for key, value in part.items():
            earlier = merged.get(key)
            are_lists = isinstance(earlier, list) and isinstance(value, list)
            merged[key] = earlier + value if are_lists else value
    return merged


def _check_routes(draft: ConfigDraft) -> None:
    """A few names have a meaning of their own here, as the tiers and `auto` do."""
    setup = draft.load(draft.config)
    providers = configured_providers(setup)
    snapshot = Snapshot(setup, providers)
    for name, profile in setup.config.profiles.items():
        meant = [entry.model for entry in profile.models] or list(filter(None, [profile.model]))
        if not meant or any(model.partition("/")[0] not in providers for model in meant):
            continue  # A key is missing, which `doctor` will tell.
        try:
            reached = [target.name for target in resolve(name, snapshot).deployments]
        except AgentpierError:
            reached = []
        if reached != meant:
            draft.advice.append(
                f"`{name}` does not reach its model, whose name means something else here. "
                f"See `agentpier resolve {shlex.quote(name)}`."
            )


def _write(path: Path, draft: ConfigDraft) -> None:
    """Only its owner can read it, since it may hold secrets."""
    config = {key: draft.config[key] for key in Config.model_fields if key in draft.config}
    text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True, width=1000)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise ConfigError(
            f"{path} already exists, and was left as it is. Name a new file with --output."
        ) from None
    except OSError as error:
        raise ConfigError(f"{path} cannot be written: {error.strerror}.") from error


def _report(draft: ConfigDraft) -> None:
    if draft.left_out:
        terminal.show("\nNot carried over:")
    for why, places in draft.left_out.items():
        terminal.show(f"  {why}:")
        for place in dict.fromkeys(places):
            terminal.show(f"    {terminal.one_line(place, 300)}")
    if draft.unset:
        names = ", ".join(sorted(draft.unset))
        draft.advice.append(f"Set these variables, in the environment or in .env: {names}.")
    if draft.advice:
        terminal.show("\nTo know:")
    for line in draft.advice:
        terminal.show(f"  {terminal.one_line(line, 2000)}")
