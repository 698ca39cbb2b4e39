"""Finds and reads the YAML file."""

import logging
import re
from collections.abc import Collection, Hashable
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails
from yaml.composer import Composer

from agentpier.config.environment import Environment, read_text
from agentpier.config.foreign import own_document, without_comments
from agentpier.config.schema import Config
from agentpier.config.section import spelling
from agentpier.core.errors import ConfigError

logger = logging.getLogger(__name__)

DEFAULT_PATHS = (Path("agentpier.yaml"), Path("config/agentpier.yaml"))

_VARIABLE = re.compile(r"\$(\$?)\{(?:env:)?(\w+)(?::-((?:\$\{caller\}|[^}])*))?\}")
_EDITORS_VARIABLE = re.compile(r"\$(\$?)(\{(?:input|config|command):[^}]*\})")
_PROSE = ("systemprompt", "skills", "description")
_FREE_FORM = ("params", "options", "capabilities")
_BY_CALLER = ("mcpservers", "workspace")
_SLIPS = (
    ("\t", "has a tab: indent with spaces."),
    ("\xa0", "has a no-break space, as text copied from a web page does: type a plain one."),
    ("```", "is a Markdown fence: remove it."),
)
_ADVICE = {
    "alias": "Put quotes around a pattern that starts with `*`.",
    "escape": "Put text with a backslash in single quotes.",
    "mapping values": "Check the indentation, and put quotes around text that holds `: `.",
}
_TAG = "tag:yaml.org,2002:"
_NOT_IN_JSON = {f"{_TAG}timestamp", f"{_TAG}value"}
_GUESSED = _NOT_IN_JSON | {f"{_TAG}int", f"{_TAG}float", f"{_TAG}bool"}


class _Loader(Composer, yaml.CSafeLoader):
    """libyaml's parser under Python's composer: the one in C holds the GIL for a whole file."""

    def __init__(self, text: str, may_repeat_keys: bool) -> None:
        self._may_repeat_keys = may_repeat_keys
        yaml.CSafeLoader.__init__(self, text)
        Composer.__init__(self)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """YAML lets a repeated key replace the first, which could silently drop a `deny` list."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen and not self._may_repeat_keys:
                    problem = f"the key `{key.value}` is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def find_config(explicit: Path | None, directory: Path) -> Path | None:
    if explicit is not None:
        return directory / explicit.expanduser()
    return next((directory / path for path in DEFAULT_PATHS if (directory / path).is_file()), None)


def parse_yaml(
    text: str, path: Path, free_form: Collection[str] = _FREE_FORM, *, may_repeat_keys: bool = False
) -> Any:
    """Values stay as they were written, except under the keys `free_form`, which have no schema.

    Errors give the place but never quote the line, which may hold a key.
    """
    if path.suffix.lower() in (".json", ".jsonc"):
        text = without_comments(text)
    try:
        loader = _Loader(text, may_repeat_keys)
        if (root := loader.get_single_node()) is None:
            return None
        _keep_as_text(root, free_form)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        raise ConfigError(f"{path}{_explain(error, text)}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid YAML: {error}") from None


def _explain(error: yaml.MarkedYAMLError, text: str) -> str:
    if (mark := error.problem_mark) is None:
        return f": {error.problem}."
    index = min(mark.line, text.rstrip().count("\n"))  # The end of a file is past its last line.
    opened = error.context_mark
    context = (
        f" {error.context} from line {opened.line + 1}" if opened and opened.line < index else ""
    )
    said = f"{error.context} {error.problem}"
    advice = (f" {advice}" for sign, advice in _ADVICE.items() if sign in said)
    return f", line {index + 1}: {error.problem}{context}.{_hint(text, index) or next(advice, '')}"


def _hint(text: str, index: int) -> str:
    """The parser notices a no-break space only on the line after it."""
    nearby = list(enumerate(text.split("\n"), 1))[max(index - 1, 0) : index + 1]
    hints = (f" Line {n} {hint}" for n, line in nearby for sign, hint in _SLIPS if sign in line)
    return next(hints, "")


def _keep_as_text(root: yaml.Node, free_form: Collection[str]) -> None:
    """YAML would make 3.1 of `3.10`, 83 of `0123` and False of `no`. The schema knows better."""
    waiting, seen = [(root, _GUESSED)], set()
    while waiting:
        node, tags = waiting.pop()
        if id(node) in seen:
            continue
        seen.add(id(node))
        if isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                name = spelling(key.value) if key.id == "scalar" else None
                waiting += [(key, _GUESSED), (value, _NOT_IN_JSON if name in free_form else tags)]
        elif isinstance(node, yaml.SequenceNode):
            waiting += [(item, tags) for item in node.value]
        elif node.tag in tags:
            node.tag = f"{_TAG}str"


def variables_in(path: Path) -> list[str]:
    """The names of the variables that a config file expands."""
    found = _VARIABLE.findall(repr(parse_yaml(read_text(path), path)))
    return [name.upper() for is_escaped, name, _ in found if not is_escaped and name != "caller"]


def read_config(path: Path, environment: Environment) -> Config | None:
    """None for a file that holds nothing, or only comments."""
    if (document := parse_yaml(read_text(path), path)) is None:
        return None
    ignored: list[str] = []
    data = expand(own_document(document, ignored), environment, path, ())
    if ignored:
        logger.warning(
            "%s: these are not Agentpier's, and are ignored: %s.", path, ", ".join(ignored)
        )
    try:
        return Config.model_validate(data, context={"base": path.parent})
    except ValidationError as error:
        raise ConfigError("\n".join(describe(path, found) for found in error.errors())) from None


def describe(path: Path | str, problem: ErrorDetails) -> str:
    # Pydantic adds a step for each branch of a union; only the user's own keys help.
    steps = [str(step) for step in problem["loc"] if "[" not in str(step)]
    place = f"{'.'.join(steps)}: " if steps else ""
    return f"{path}: {place}{problem['msg'].removeprefix('Value error, ')}"


def expand(value: Any, environment: Environment, path: Path, keys: tuple[str, ...]) -> Any:
    """Variables are expanded after parsing, so that a value can never change the structure."""
    if len(keys) > 32:
        raise ConfigError(f"{path}: {'.'.join(keys[:4])} is nested too deeply.")
    if isinstance(value, dict):
        return {k: expand(v, environment, path, (*keys, str(k))) for k, v in value.items()}
    if isinstance(value, list):
        return [expand(v, environment, path, (*keys, str(n))) for n, v in enumerate(value)]

    def substitute(match: re.Match[str]) -> str:
        is_escaped, name, default = match.groups()
        if name == "caller" and keys and spelling(keys[0]) in _BY_CALLER:
            # Each run fills it in: see `config/caller.py`. Every run has a caller.
            return f"${is_escaped}{{caller}}"
        if is_escaped:
            return match[0][1:]
        if name == "caller":
            raise ConfigError(
                f"{path}: {'.'.join(keys)}: ${{caller}} names a key only under `mcp_servers` and "
                "in `workspace`. Write $${caller} for text."
            )
        if (found := environment.get(name, _folder(name, path) or default)) is None:
            state = "empty, which counts as unset" if environment.is_empty(name) else "not set"
            raise ConfigError(
                f"{path}: {'.'.join(keys)}: {name} is {state}. "
                f"Set it, give a default with ${{{name}:-default}}, or write $${{{name}}} for text."
            )
        return found

    def refuse(match: re.Match[str]) -> str:
        if match[1]:
            return f"${match[2]}"
        raise ConfigError(
            f"{path}: {'.'.join(keys)}: only an editor can fill in {match[0]}. Put the value in "
            f"a variable and write ${{NAME}}, or write ${match[0]} for text."
        )

    if not isinstance(value, str) or "${" not in value:
        return value
    if not any(spelling(key) in _PROSE for key in keys):
        value = _EDITORS_VARIABLE.sub(refuse, value)
    return _VARIABLE.sub(substitute, value)


def _folder(name: str, path: Path) -> str | None:
    """Two folders that editors have names for. A project's file is in a folder like `.vscode`."""
    if name == "workspaceFolder":
        folder = path.absolute().parent
        return str(folder.parent if folder.name.startswith(".") else folder)
    return str(Path.home()) if name == "userHome" else None
