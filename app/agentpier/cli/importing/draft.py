"""The config that an import is making, and the account of what did not go into it."""

import re
from collections.abc import Callable, Container, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from agentpier.config.environment import Environment
from agentpier.config.file import expand
from agentpier.config.schema import Config
from agentpier.config.section import spelling
from agentpier.config.settings import Settings
from agentpier.config.setup import Setup
from agentpier.core.errors import ConfigError
from agentpier.core.messages import Json
from agentpier.providers.configured import configured_providers

NO_COUNTERPART = "Agentpier has no such setting"

VARIABLE = re.compile(r"\$\{(\w+)\}")
_NOWHERE = "unset.invalid"


class ConfigDraft:
    """The config so far.

    Its notes name places in the file and never values, any of which could be a secret.
    """

    def __init__(self, environment: Environment, folder: Path) -> None:
        self.environment = environment
        self.folder = folder
        """Where the config will be."""
        self.config: dict[str, Json] = {}
        self.left_out: dict[str, list[str]] = {}
        """For each reason, the places in the original that were left out because of it."""
        self.advice: list[str] = []
        self.unset: set[str] = set()

    def leave_out(self, place: str, why: str) -> None:
        self.left_out.setdefault(why, []).append(place)

    def add(self, section: str, name: str, entry: Json, place: str) -> bool:
        """An entry that the gateway would refuse is left out, so that the rest always loads."""
        entry = {key: value for key, value in entry.items() if value not in (None, {}, [])}
        unset: set[str] = set()
        entry = self._with_defaults(entry, unset)
        try:
            configured_providers(self.load({section: {name: entry}}))
        except ValidationError as error:
            fields = {str(step) for problem in error.errors() for step in problem["loc"][2:3]}
            self.leave_out(place, f"Not valid as our `{'`, `'.join(sorted(fields)) or section}`")
        except ConfigError:
            self.leave_out(place, "A key, header or variable in it cannot be used as it is written")
        else:
            self.config.setdefault(section, {})[name] = entry
            self.unset |= unset
            return True
        return False

    def load(self, config: Json) -> Setup:
        data = expand(config, self.environment, self.folder, ())
        loaded = Config.model_validate(data, context={"base": self.folder})
        return Setup(self.environment, Settings.model_construct(), loaded, self.folder)

    def _with_defaults(self, value: Any, unset: set[str], key: str = "") -> Any:
        """Give each unset variable a default. The original started without it, so ours must too."""
        if isinstance(value, dict):
            return {k: self._with_defaults(v, unset, k) for k, v in value.items()}
        if isinstance(value, list):
            return [self._with_defaults(item, unset) for item in value]

        def default(found: re.Match[str]) -> str:
            before = found.string[: found.start()]
            if found[1] in self.environment or before.endswith("$"):
                return found[0]
            unset.add(found[1])
            filler = "unset" if key == "command" else ""
            return f"${{{found[1]}:-{_in_url(before) if key in ('url', 'base_url') else filler}}}"

        return VARIABLE.sub(default, value) if isinstance(value, str) else value


def _in_url(before: str) -> str:
    """What keeps an address valid after `before`, and makes it lead to nobody."""
    if not before:
        return f"http://{_NOWHERE}"
    if before.endswith(":"):
        return "1"
    return "" if "/" in before.partition("//")[2] else f"{_NOWHERE}/"


class SourceSection:
    """One mapping of the original. Whatever is not taken from it is reported as left out."""

    def __init__(self, value: object, place: str, draft: ConfigDraft) -> None:
        self.place = place
        self.draft = draft
        if value is not None and not isinstance(value, Mapping):
            draft.leave_out(place, "Expected keys with values")
        given = value if isinstance(value, Mapping) else {}
        self._rest = {spelling(k): (str(k), v) for k, v in given.items() if v is not None}

    def __contains__(self, name: str) -> bool:
        return spelling(name) in self._rest

    def __iter__(self) -> Iterator[str]:
        return iter([key for key, _ in self._rest.values()])

    def take(self, *names: str) -> Any:
        """The value of the first of these that is there. All of them count as taken."""
        found = [self._rest.pop(spelling(name))[1] for name in names if name in self]
        return found[0] if found else None

    def mapping(self, *names: str) -> Json:
        value = self.take(*names) or {}
        if isinstance(value, Mapping):
            return {str(key): item for key, item in value.items() if item is not None}
        self.draft.leave_out(self.at(names[0]), "Expected keys with values")
        return {}

    def items(self, *names: str) -> list[Any]:
        value = self.take(*names)
        return value if isinstance(value, list) else [] if value is None else [value]

    def section(self, name: str) -> "SourceSection":
        return SourceSection(self.take(name), self.at(name), self.draft)

    def at(self, key: str) -> str:
        # After a slip such as `api_key:sk-…`, a key's name holds its value.
        name = re.split(r"[^\w$./-]", key)[0]
        return f"{self.place}.{name}" if self.place else name

    def report_rest(self, reasons: Mapping[str, str] | None = None) -> None:
        """`reasons` go by a pattern for the key. An empty one says that nothing is lost."""
        for key in self:
            known = (why for pattern, why in (reasons or {}).items() if re.search(pattern, key))
            if why := next(known, NO_COUNTERPART):
                self.draft.leave_out(self.at(key), why)


def free_name(wanted: str, taken: Container[str]) -> str:
    """A name that is safe in `provider/model` and `toolset.tool`. `taken` is in lower case."""
    name = first = re.sub(r"[^A-Za-z0-9_-]+", "-", wanted).strip("-") or "server"
    number = 1
    while name.lower() in taken:
        name = f"{first}-{(number := number + 1)}"
    return name


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of a value in which `change` has been applied to each text."""
    if isinstance(value, dict):
        return {key: map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
