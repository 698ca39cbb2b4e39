"""`agentpier keys`: the keys of a running server."""

import getpass
import re
import secrets
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any

import typer
from typer import Argument, Option

from agentpier.cli import terminal
from agentpier.cli.options import AsJson, ServerKey, ServerUrl
from agentpier.core.errors import AgentpierError

app = typer.Typer(help="Make, list, change, rotate and revoke the keys of a running server.")

Json = dict[str, Any]
Name = Annotated[str, Argument(help="The key's name.")]
Switch = bool | None

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_LIMITS = ("rpm", "tpm", "max_concurrent")


@app.callback(invoke_without_command=True)
def by_default(
    context: typer.Context, url: ServerUrl = None, key: ServerKey = None, as_json: AsJson = False
) -> None:
    if context.invoked_subcommand is None:
        list_keys(url, key, as_json)
    else:
        given = {"url": url, "key": key, "as_json": as_json}
        context.default_map = {context.invoked_subcommand: given}


@app.command("list")
def list_keys(url: ServerUrl = None, key: ServerKey = None, as_json: AsJson = False) -> None:
    """List the keys, those of the config too."""
    answer = _ask(url, key, "GET", "/keys")
    if as_json:
        return terminal.show_json(answer)
    headings = ("NAME", "SOURCE", "STATUS", "MODELS", "BUDGET", "LIMITS", "EXPIRES")
    return terminal.show_table(headings, map(_row, answer["data"]))


@app.command()
def show(name: Name, url: ServerUrl = None, key: ServerKey = None, as_json: AsJson = False) -> None:
    """Show one key, and what it has spent."""
    _show_key(_ask(url, key, "GET", _path(name)), as_json)


@app.command("create", help="Make a key, and print its secret. It is not shown again.")
@app.command("update", help="Change a key. What is not given stays as it is.")
def save(
    context: typer.Context,
    name: Name,
    models: Annotated[
        list[str] | None,
        Option("--model", "--models", "-m", metavar="PATTERN", help="Only these. Repeatable."),
    ] = None,
    budget_usd: Annotated[
        float | None, Option("--budget-usd", "--budget", metavar="USD", help="For each period.")
    ] = None,
    budget_period: Annotated[
        str | None, Option(metavar="PERIOD", help="day, week, month or total. [default: month]")
    ] = None,
    rpm: Annotated[int | None, Option(metavar="N", help="Requests a minute.")] = None,
    tpm: Annotated[int | None, Option(metavar="N", help="Tokens a minute.")] = None,
    max_concurrent: Annotated[int | None, Option(metavar="N", help="Runs at once.")] = None,
    expires_at: Annotated[
        str | None, Option(metavar="TIME", help="A date, a time, or a span such as 90d or 12h.")
    ] = None,
    user_header: Annotated[
        str | None, Option(metavar="HEADER", help="The header that names its end user.")
    ] = None,
    approves: Annotated[
        list[str] | None,
        Option(metavar="PROFILE", help="It decides anyone's calls in these. Repeatable."),
    ] = None,
    can_approve: Annotated[Switch, Option(help="It decides the calls of its own runs.")] = None,
    can_scrape: Annotated[Switch, Option(help="It reads /metrics.")] = None,
    unset: Annotated[
        list[str] | None, Option(metavar="FIELD", help="Back to its default. Repeatable.")
    ] = None,
    url: ServerUrl = None,
    key: ServerKey = None,
    as_json: AsJson = False,
) -> None:
    given = {
        "models": _patterns(models),
        "budget_usd": None if budget_usd is None else str(budget_usd),  # JSON has no `inf`.
        "budget_period": budget_period,
        "rpm": rpm,
        "tpm": tpm,
        "max_concurrent": max_concurrent,
        "expires_at": expires_at and _moment(expires_at),
        "user_header": user_header,
        "approves": _patterns(approves),
        "can_approve": can_approve,
        "can_scrape": can_scrape,
    }
    fields = dict.fromkeys(unset or ()) | {f: v for f, v in given.items() if v is not None}
    if context.info_name == "create":
        _show_secret(_create(url, key, {"name": name, **fields}), as_json)
    elif fields:
        _show_key(_ask(url, key, "PATCH", _path(name), fields), as_json)
    else:
        raise typer.BadParameter("Say what to change, such as --rpm 60.")


@app.command()
def rotate(
    name: Name,
    overlap: Annotated[
        str, Option(metavar="SPAN", help="How long the old secret works: 0, 90s, 12h, 7d.")
    ] = "1h",
    url: ServerUrl = None,
    key: ServerKey = None,
    as_json: AsJson = False,
) -> None:
    """Give a key a new secret. It keeps its settings, spend and runs."""
    if (seconds := _seconds(overlap)) is None:
        raise typer.BadParameter("Write it as 0, 90s, 30m, 12h or 7d.", param_hint="--overlap")
    answer = _ask(url, key, "POST", f"{_path(name)}/rotate", {"overlap_seconds": seconds})
    _show_secret(answer, as_json)
    end = _time(answer["old_key_expires_at"])
    terminal.note(f"The old secret works until {end}." if end else "The old secret has ended.")


@app.command()
def revoke(
    name: Name, url: ServerUrl = None, key: ServerKey = None, as_json: AsJson = False
) -> None:
    """Revoke a key for good, and end all that it has running."""
    answer = _ask(url, key, "DELETE", _path(name))
    return terminal.show_json(answer) if as_json else terminal.note(f"Revoked `{name}`.", "green")


@app.command()
def log(
    name: Annotated[str | None, Argument(help="Only this key's.")] = None,
    limit: Annotated[int, Option(min=1, max=1000, metavar="N", help="How many to show.")] = 50,
    url: ServerUrl = None,
    key: ServerKey = None,
    as_json: AsJson = False,
) -> None:
    """Show who changed which key, the latest first."""
    answer = _ask(url, key, "GET", "/key-changes", name=name, limit=limit)
    if as_json:
        return terminal.show_json(answer)
    headings = ("TIME", "KEY", "ACTION", "BY", "ACTOR", "ADDRESS", "CHANGES")
    rows = (
        (_time(c["time"]), c["id"], c["action"], c["by"], c["actor"], c["address"], _changes(c))
        for c in answer["data"]
    )
    return terminal.show_table(headings, rows)


def _ask(
    url: str | None, key: str | None, method: str, path: str, body: object = None, **query: object
) -> Any:
    from agentpier.cli.server_client import ServerClient

    if method != "GET":
        with suppress(KeyError, OSError):  # A container's user may have no name.
            query["actor"] = getpass.getuser()
    with ServerClient(url, key) as server:
        return server.json(method, path, query, body)


def _path(name: str) -> str:
    from agentpier.cli.server_client import segment

    return f"/keys/{segment(name)}"


def _create(url: str | None, key: str | None, body: Json) -> Any:
    try:
        return _ask(url, key, "POST", "/keys", body)
    except AgentpierError as error:
        if error.code != "admin_key_needed" or not (key := _close_server(url)):
            raise
    return _ask(url, key, "POST", "/keys", body)


def _close_server(url: str | None) -> str | None:
    """Give an open server an admin key, and return that, if it reads this folder's `.env`."""
    from agentpier.cli.project import project_folder
    from agentpier.cli.variables import save
    from agentpier.config.setup import Sources

    sources = Sources(project_folder())
    if _ask(url, None, "GET", "/runtime").get("directory") != str(sources.directory):
        return None
    terminal.note("This server was open. It now gets an admin key, and every request needs a key.")
    save(sources, {"AP_API_KEY": (admin_key := secrets.token_hex(24))})
    _ask(url, admin_key, "POST", "/runtime/rebuild")
    return admin_key


def _show_secret(answer: Json, as_json: bool) -> None:
    if as_json:
        return terminal.show_json(answer)
    terminal.show(answer["key"])
    terminal.note(f"That is the secret of `{answer['name']}`. It is not shown again.")
    if answer["id"] != answer["name"]:
        terminal.note(f"An earlier key had that name, so its runs are listed as `{answer['id']}`.")
    return None


def _show_key(answer: Json, as_json: bool) -> None:
    if as_json:
        return terminal.show_json(answer)
    rows = ((field, _value(field, value)) for field, value in answer.items())
    return terminal.show_table(("FIELD", "VALUE"), rows)


def _row(key: Json) -> tuple[object, ...]:
    budget = key["budget_usd"]
    return (
        *(key["name"], key["source"], key["status"], _value("models", key["models"])),
        None if budget is None else f"${budget:g}/{key['budget_period']}",
        " ".join(f"{limit}={key[limit]}" for limit in _LIMITS if key[limit]) or None,
        _time(key["expires_at"]),
    )


def _changes(change: Json) -> str | None:
    fields = change["before"] | change["after"] if change["action"] != "revoked" else ()
    values = ((field, _value(field, change["after"].get(field, "default"))) for field in fields)
    return " ".join(f"{field}={'-' if value is None else value}" for field, value in values) or None


def _value(field: str, value: object) -> object:
    if field.endswith("_at") and isinstance(value, int | float):
        return _time(value)
    return ",".join(value) or None if isinstance(value, list) else value


def _time(moment: float | None) -> str | None:
    return None if moment is None else f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _patterns(given: list[str] | None) -> list[str] | None:
    """`--model ''` allows none."""
    return given and [name.strip() for each in given for name in each.split(",") if name.strip()]


def _seconds(span: str) -> float | None:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw]?)", span.strip().lower())
    return float(match[1]) * _UNITS[match[2]] if match else None


def _moment(text: str) -> str | float:
    """A span counts from now. A bare number is Unix seconds, which the server reads."""
    seconds = _seconds(text) if text[-1].isalpha() else None
    return text if seconds is None else time.time() + seconds
