"""Reads who may do what from files that may hold mistakes. What cannot be read stays as it was.

The result is only ever used to take access away, so a guess is safe.
"""

import difflib
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from agentpier.config.environment import Environment, parse_dotenv
from agentpier.config.file import expand
from agentpier.config.foreign import own_server
from agentpier.config.mcp_server import McpServerConfig
from agentpier.config.profile import Profile
from agentpier.config.schema import Config, KeyConfig
from agentpier.config.section import Section
from agentpier.config.settings import PREFIX, Settings
from agentpier.config.setup import Setup, Sources
from agentpier.core.errors import ConfigError
from agentpier.runtime.partial_yaml import Partial, names_in, parse_partly

S = TypeVar("S", bound=Section)

_SETTINGS = ("config", "api_key", "allow_anonymous", "allowed_hosts", "cors_origins")
_GUARDS = ("tools", "deny", "approve", "rate_limits", "client_tools", "max_turns", "token_budget")
_SECRETS = ("key", "sha256")
_LIMITS = tuple(name for name in KeyConfig.model_fields if name not in _SECRETS)
_SECTIONS = ("python_tools", "python_gates", "workspace", "skills")


def salvage_variables(old: Setup, sources: Sources, text: str) -> Setup:
    """`old`, with the variables that `.env` would give if it held `text`."""
    variables, broken = parse_dotenv(text)
    unread = re.sub(r"(?m)^\s*#.*", "", "".join(broken.values()))
    words = {word.upper() for word in re.findall(r"\w+", unread)}
    kept = {n: value for n, value in old.environment.items() if n in words and value in unread}
    environment = Environment(sources.variables, old.environment.dotenv, kept | variables)
    changes = {}
    for name in _SETTINGS:
        variable = f"{PREFIX}{name}"
        alone = Environment({}, Path(), {variable: f"'{environment.get(variable, '')}'"})
        with suppress(ConfigError):
            read = Settings.read(alone, **{name: sources.overrides.get(name)})
            changes[name] = getattr(read, name)
    return replace(old, environment=environment, settings=old.settings.model_copy(update=changes))


def salvage_config(old: Setup, path: Path, text: str) -> tuple[Setup, set[str]]:
    """`old` as `text` would have it, and the sections that it has lost."""
    document = parse_partly(text)
    sections = _fields(Config, document)
    is_readable = any(value or not isinstance(value, Partial) for value in sections.values())
    if not (is_readable or (type(document) is dict and not document)):
        return old, set()
    # A section that is indented by mistake, or is part of what did not parse, is not gone.
    mentioned = _fields(Config, dict.fromkeys(names_in(document)), may_guess=False)
    sections = dict.fromkeys(mentioned, Ellipsis) | sections
    reader, before = _Reader(old.environment, path), old.config
    changes = reader.values(Config, sections, _SECTIONS) | {
        "keys": _entries(sections.get("keys"), before.keys, reader.key),
        "profiles": _entries(sections.get("profiles"), before.profiles, reader.profile),
        "mcp_servers": _entries(sections.get("mcp_servers"), before.mcp_servers, reader.server),
    }
    lost = {
        name
        for name in ("keys", "profiles", "mcp_servers", *_SECTIONS)
        if getattr(before, name) and sections.get(name) is None
    }
    return replace(old, config=before.model_copy(update=changes)), lost


def _fields(kind: type[Section], given: Any, *, may_guess: bool = True) -> dict[str, Any]:
    """A mapping by its fields' own names. A misspelt name counts as the nearest that is free."""
    if not isinstance(given, dict):
        return {}
    known = {name.replace("_", ""): name for name in kind.model_fields}
    spelt = {re.sub(r"[-_\s]", "", str(name)).lower(): value for name, value in given.items()}
    found = {known[name]: value for name, value in spelt.items() if name in known}
    for name in spelt.keys() - known.keys() if may_guess else ():
        for near in difflib.get_close_matches(name, known, 1):
            found.setdefault(known[near], spelt[name])
    return found


def _entries(given: Any, old: Mapping[str, S], read: Callable[[Any, S | None], S]) -> dict[str, S]:
    if given is None:
        return {}
    if not isinstance(given, dict):
        return dict(old)
    mentioned = names_in(given)
    entries = {name: entry for name, entry in old.items() if name in mentioned}
    return entries | {str(name): read(value, old.get(name)) for name, value in given.items()}


class _Reader:
    def __init__(self, environment: Environment, path: Path) -> None:
        self._environment = environment
        self._path = path

    def key(self, given: Any, old: KeyConfig | None) -> KeyConfig:
        old, fields = old or KeyConfig.model_construct(), _given(KeyConfig, given)
        secrets = {name: value for name, value in fields.items() if name in _SECRETS}
        changes = self.values(KeyConfig, fields, _LIMITS, {"key": "any"})
        if Ellipsis not in secrets.values():
            # A secret that is wrong, or whose variable is gone, is not the old one.
            read = self._read(KeyConfig, secrets)
            changes |= {name: read and getattr(read, name) for name in _SECRETS}
        return old.model_copy(update=changes)

    def profile(self, given: Any, old: Profile | None) -> Profile:
        fields = _given(Profile, given)
        # One bad rule must not leave the others idle.
        for name in ("deny", "approve"):
            if isinstance(rules := fields.get(name), list):
                fields[name] = [rule for rule in rules if self._read(Profile, {name: [rule]})]
        if isinstance(rates := fields.get("rate_limits"), dict):
            good = [p for p in rates if self._read(Profile, {"rate_limits": {p: rates[p]}})]
            fields["rate_limits"] = {pattern: rates[pattern] for pattern in good}
        return (old or Profile()).model_copy(update=self.values(Profile, fields, _GUARDS))

    def server(self, given: Any, old: McpServerConfig | None) -> McpServerConfig:
        beside = {"command": "any"}
        if type(given) is dict:
            given = own_server(given, "", [])
        changes = self.values(
            McpServerConfig, _given(McpServerConfig, given), ("disabled",), beside
        )
        return (old or McpServerConfig.model_construct()).model_copy(update=changes)

    def values(
        self,
        kind: type[Section],
        fields: dict[str, Any],
        names: tuple[str, ...],
        beside: dict[str, str] | None = None,
    ) -> dict[str, Any]:
        """Each of `names` that is valid on its own. `beside` is what the section cannot lack."""
        values = {}
        for name in names:
            if fields.get(name) is None:
                values[name] = kind.model_fields[name].get_default(call_default_factory=True)
            elif read := self._read(kind, {name: fields[name], **(beside or {})}):
                values[name] = getattr(read, name)
        return values

    def _read(self, kind: type[S], fields: dict[str, Any]) -> S | None:
        try:
            data = expand(fields, self._environment, self._path, ())
            return kind.model_validate(data, context={"base": self._path.parent})
        except (ConfigError, ValidationError):
            return None


def _given(kind: type[Section], given: Any) -> dict[str, Any]:
    """An entry's fields, with an ellipsis for each that is there but cannot be read."""
    if given is not None and not isinstance(given, dict):
        return dict.fromkeys(kind.model_fields, Ellipsis)
    mentioned = _fields(kind, dict.fromkeys(names_in(given), Ellipsis), may_guess=False)
    return mentioned | _fields(kind, given)
