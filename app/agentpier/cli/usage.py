"""`agentpier usage`: what a running server has spent."""

import sys
from typing import Annotated, Any

import typer
from typer import Option

from agentpier.cli import terminal
from agentpier.cli.options import AsJson, ServerKey, ServerUrl

app = typer.Typer()

_COUNTS = ("runs", "errors", "input_tokens", "output_tokens")
_MARKS = {
    "estimated_runs": ("~", "~ includes an estimate, for a call whose tokens were not reported."),
    "unpriced_runs": ("+", "+ leaves out calls whose price is not known: add it under `prices:`."),
}


@app.command()
def usage(
    group_by: Annotated[
        list[str] | None,
        Option(
            "--group-by",
            "--by",
            metavar="GROUPS",
            help="Some of key, user, model, served_model and day or month. [default: model]",
        ),
    ] = None,
    since: Annotated[str | None, Option(metavar="DATE", help="The first day, in UTC.")] = None,
    until: Annotated[str | None, Option(metavar="DATE", help="The day after the last.")] = None,
    of: Annotated[str | None, Option(metavar="NAME", help="Only this key's usage.")] = None,
    as_csv: Annotated[bool, Option("--csv", help="Print the result as CSV.")] = False,
    as_json: AsJson = False,
    url: ServerUrl = None,
    key: ServerKey = None,
) -> None:
    """Show the runs, tokens and cost of a running server."""
    from agentpier.cli.server_client import ServerClient

    if as_csv and as_json:
        raise typer.BadParameter("Choose either --csv or --json.")
    query = {"group_by": ",".join(group_by or ()), "since": since, "until": until, "key": of}
    with ServerClient(url, key) as server:
        if not as_csv:
            answer = server.json("GET", "/usage", query)
            return terminal.show_json(answer) if as_json else _show_table(answer)
        text = server.content("GET", "/usage", query | {"format": "csv"})
    if sys.stdout.isatty():
        return terminal.show(text.decode().replace("\r\n", "\n"), end="")
    return typer.echo(text, nl=False)


def _show_table(answer: dict[str, Any]) -> None:
    groups, rows = answer["group_by"].split(","), answer["data"]
    costs = [row["cost_usd"] for row in rows if row["cost_usd"] is not None]
    total = {name: sum(row[name] for row in rows) for name in (*_COUNTS, *_MARKS)}
    total |= dict.fromkeys(groups, "") | {groups[0]: "TOTAL"}
    total["cost_usd"] = sum(costs) if costs else None
    terminal.show_table(
        [name.upper() for name in (*groups, *_COUNTS, "cost")],
        ([*(row[name] for name in (*groups, *_COUNTS)), _cost(row)] for row in (*rows, total)),
    )
    for field, (_, meaning) in _MARKS.items():
        if total[field]:
            terminal.note(meaning)


def _cost(row: dict[str, Any]) -> str:
    marks = "".join(mark for field, (mark, _) in _MARKS.items() if row[field])
    is_free = row["cost_usd"] is None and not row["unpriced_runs"]
    return f"{terminal.dollars(0 if is_free else row['cost_usd'])} {marks}"
