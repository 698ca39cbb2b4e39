"""`config`, `config set` and `config unset`."""

import difflib
import re
import sys
from collections.abc import Mapping
from contextlib import suppress

from agentpier.cli import terminal
from agentpier.cli.project import config_file
from agentpier.config.dotenv_file import write_variables
from agentpier.config.environment import Environment
from agentpier.config.file import variables_in
from agentpier.config.schema import Config, ProviderConfig
from agentpier.config.settings import PREFIX, Settings
from agentpier.config.setup import Setup, Sources
from agentpier.core.errors import ConfigError
from agentpier.core.messages import Json
from agentpier.providers.configured import configured_providers
from agentpier.providers.vendors import VENDORS

HIDDEN = "********"

_DEFAULTS = {
    f"{PREFIX}{name.upper()}": field.get_default(call_default_factory=True)
    for name, field in Settings.model_fields.items()
}
_PROVIDER_VARIABLES = [
    *(n for v in VENDORS.values() for n in (*v.key_variables, v.base_url_variable) if n),
    *("OLLAMA_MODEL", "CLAUDE_CODE_OAUTH_TOKEN"),
]
_WHEN_SET = (
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
    *("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_SERVICE_NAME"),
    "AP_SCRAPE_KEY",  # The Compose files read it from the same .env.
)
_KNOWN = [*_DEFAULTS, *_PROVIDER_VARIABLES, *_WHEN_SET]
_BASIC_PAIR = ("AP_GATEWAY_BASIC_USER", "AP_GATEWAY_BASIC_PASS")
_SECRET_NAME = re.compile(r".*_(KEY|PASS|TOKEN)")


def without_secrets(address: str) -> str:
    """Hide an address's login and query.

    This is no URL parser, because people leave `@`, `/` and `#` in passwords unescaped.
    """
    scheme = found[0] if (found := re.match(r"[\w+]+://", address)) else ""
    login, at, rest = address.removeprefix(scheme).rpartition("@")
    if "?" in login:
        return scheme + HIDDEN
    place, mark, _ = rest.partition("?")
    return scheme + (at and HIDDEN + at) + place + (mark and mark + HIDDEN)


def misspelt(sources: Sources) -> dict[str, str]:
    """Each `AP_*` variable that means nothing, with the nearest that does."""
    environment = _environment(sources)
    ours = {name for name in environment if name.startswith(PREFIX)}
    unknown = ours.difference(_KNOWN, in_config(sources))
    return {name: _nearest(name) for name in sorted(unknown)}


def rows_of(sources: Sources) -> list[Json]:
    """Each variable that matters, with its source and a value that is safe to show."""
    environment, unknown = _environment(sources), misspelt(sources)
    in_file = [name for name in environment if environment.origin(name) == ".env"]
    others = [name for name in environment if name in _WHEN_SET or name.startswith("OTEL_")]
    names = [*_DEFAULTS, *_PROVIDER_VARIABLES, *others, *in_config(sources), *in_file, *unknown]
    return [_row(name, environment) for name in dict.fromkeys(names)]


def show_variables(sources: Sources, *, as_json: bool) -> None:
    """Lists first and checks afterwards: a broken setup is when the list is most wanted."""
    rows, unknown = rows_of(sources), misspelt(sources)
    if as_json:
        terminal.show_json({"variables": rows, "unknown": unknown})
    else:
        width = max(len(row["name"]) for row in rows)
        terminal.show(f"{'VARIABLE':{width}}  {'FROM':11}  VALUE")
        for row in rows:
            line = f"{row['name']:{width}}  {row['source']:11}  {row['value'] or ''}"
            terminal.show(line.rstrip())
    for name, nearest in unknown.items():
        terminal.warn(f"{name} is not a setting. Did you mean {nearest}?")
    setup = sources.read()
    configured_providers(setup)
    dotenv = sources.directory / ".env"
    terminal.note(f"Variables file: {dotenv if dotenv.is_file() else 'none'}")
    terminal.note(f"Config file: {setup.config_path or 'none'}")


def set_variable(sources: Sources, name: str, value: str | None) -> None:
    if value is None and "=" in name:
        name, _, value = name.partition("=")
    name = name.strip().upper()
    if name not in _KNOWN and name not in in_config(sources):
        if name.startswith(PREFIX):
            raise ConfigError(f"{name} is not a setting. Did you mean {_nearest(name)}?")
        if near := difflib.get_close_matches(name, _PROVIDER_VARIABLES, 1, 0.85):
            terminal.warn(f"Agentpier does not read {name}. Did you mean {near[0]}?")
    if value is None and terminal.is_terminal():
        value = ask_value(name)
    value = (sys.stdin.read() if value is None and sys.stdin else value or "").strip()
    if not value:
        raise ConfigError(f"No value was given. `agentpier config unset {name}` removes one.")
    save(sources, {name: value})
    _warn_if_broken(sources)


def ask_value(name: str) -> str:
    return terminal.ask(name, hidden=_is_secret(name) or name.endswith(("_URL", "_PROXY")))


def unset_variable(sources: Sources, name: str) -> None:
    name, path = name.upper(), sources.directory / ".env"
    if Environment({}, path).origin(name) is None:
        terminal.note(f"{name} is not in {path}.")
        return
    write_variables(path, {name: None})
    terminal.note(f"Removed {name} from {path}.", "green")
    _warn_if_broken(sources)


def check_values(sources: Sources, values: dict[str, str]) -> None:
    """Values are checked by themselves, so that one can mend a setup that is broken elsewhere."""
    # Half of the pair has to be saved before the other half can be.
    stand_ins = dict.fromkeys(_BASIC_PAIR, "-") if values.keys() <= set(_BASIC_PAIR) else {}
    alone = Environment(stand_ins | values)
    every_vendor = Config(providers=dict.fromkeys(VENDORS, ProviderConfig()))
    configured_providers(Setup(alone, Settings.read(alone), every_vendor, sources.directory))


def save(sources: Sources, changes: Mapping[str, str | None]) -> None:
    values = {name: value for name, value in changes.items() if value}
    check_values(sources, values)
    path = sources.directory / ".env"
    write_variables(path, changes)
    terminal.note(f"Saved {', '.join(values)} in {path}.", "green")
    environment = _environment(sources)
    for name, value in values.items():
        if environment.origin(name) == "environment" and environment[name] != value:
            terminal.warn(f"{name} is also set in the environment, which wins over .env.")


def _warn_if_broken(sources: Sources) -> None:
    try:
        configured_providers(sources.read())
    except ConfigError as error:
        terminal.warn(error.message)


def _environment(sources: Sources) -> Environment:
    return Environment(sources.variables, sources.directory / ".env")


def in_config(sources: Sources) -> list[str]:
    """The variables that the YAML file expands, if it can be read."""
    environment = _environment(sources)
    with suppress(ConfigError):
        if path := config_file(sources, environment):
            return variables_in(path)
    return []


def _nearest(name: str) -> str:
    # With `AP_` left out too, for those who write AP_OPENAI_API_KEY.
    bare = name.removeprefix(PREFIX)
    return bare if bare in _KNOWN else difflib.get_close_matches(name, _DEFAULTS, 1, 0)[0]


def _is_secret(name: str) -> bool:
    """A variable that we do not know could hold anything."""
    return name not in _KNOWN or bool(_SECRET_NAME.fullmatch(name))


def _row(name: str, environment: Environment) -> Json:
    if name in environment:
        value = HIDDEN if _is_secret(name) else without_secrets(environment[name])
        return {"name": name, "source": environment.origin(name), "value": value}
    if (default := _DEFAULTS.get(name)) not in (None, []):
        return {"name": name, "source": "default", "value": str(default).lower()}
    return {
        "name": name,
        "source": "empty" if environment.is_empty(name) else "unset",
        "value": None,
    }
