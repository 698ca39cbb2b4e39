"""`config set` without a name: pick a variable from a list, and then give its value."""

from collections.abc import Sequence
from typing import Any, Literal, get_args, get_origin

import typer

from agentpier.cli import terminal, variables
from agentpier.config.settings import PREFIX, Settings
from agentpier.config.setup import Sources
from agentpier.core.errors import ConfigError
from agentpier.core.messages import Json
from agentpier.providers.vendors import VENDORS

_USUAL = (
    *(vendor.key_variables[0] for vendor in VENDORS.values() if vendor.key_variables),
    *("OLLAMA_HOST", "AP_MODEL", "AP_PROVIDER", "AP_API_KEY", "AP_HOST", "AP_PORT"),
)


def pick_and_set(sources: Sources) -> None:
    if not terminal.is_terminal():
        raise ConfigError(
            "The picker needs a terminal. Name the variable: `agentpier config set NAME [VALUE]`."
        )
    if (name := _pick(sources)) is None:
        terminal.note("Nothing was changed.")
        return
    if choices := _choices(name):
        terminal.note(f"It is one of {', '.join(choices)}.")
    while value := variables.ask_value(name):
        try:
            variables.set_variable(sources, name, value)
            return
        except ConfigError as error:
            terminal.complain(error)
    terminal.note("Nothing was changed.")


def _pick(sources: Sources) -> str | None:
    rows = {row["name"]: row for row in variables.rows_of(sources)}
    shown = list(dict.fromkeys([*_USUAL, *variables.in_config(sources)]))
    _show([rows[name] for name in shown])
    while typed := terminal.ask("A number, a part of any variable's name, or `all`").upper():
        numbered = {str(number): name for number, name in enumerate(shown, 1)}
        if typed in rows or typed in numbered:
            return numbered.get(typed, typed)
        if found := [name for name in rows if typed == "ALL" or typed in name]:
            shown = found
            _show([rows[name] for name in shown])
        else:  # What was typed is not repeated, since it may be a key that was pasted too early.
            terminal.note("No variable fits that. Enter alone leaves.")
    return None


def _show(rows: Sequence[Json]) -> None:
    width = max(len(row["name"]) for row in rows)
    for number, row in enumerate(rows, 1):
        value = f"{row['value']} ({row['source']})" if row["value"] else ""
        line = f"{number:>3}  {row['name']:{width}}  {terminal.one_line(value, 60)}"
        typer.echo(terminal.printable(line.rstrip()), err=True)


def _choices(name: str) -> list[str]:
    field = Settings.model_fields.get(name.removeprefix(PREFIX).lower())
    return _values_of(field.annotation) if field and name.startswith(PREFIX) else []


def _values_of(kind: Any) -> list[str]:
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    inner = [value for each in get_args(kind) for value in _values_of(each)]
    return ["true", "false"] if kind is bool else inner
