"""`approvals`: lists and decides the calls that wait on a running server."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from agentpier.cli.options import AsJson, ServerKey, ServerUrl

if TYPE_CHECKING:
    from agentpier.cli.deciding import WaitingCalls

app = typer.Typer()

Id = Annotated[str, Argument(help="The approval's id, or the link to it.")]
Reason = Annotated[str | None, Option(metavar="TEXT", help="Why. The model is told a denial's.")]
Limit = Annotated[int | None, Option(min=1, metavar="N", help="Only the oldest N. [default: all]")]
Arguments = Annotated[
    str | None,
    Option(metavar="JSON", help="In place of all the call's own; `-` reads standard input."),
]


@app.callback(invoke_without_command=True)
def approvals(
    context: typer.Context,
    limit: Limit = None,
    url: ServerUrl = None,
    key: ServerKey = None,
    as_json: AsJson = False,
) -> None:
    """List and decide the tool calls that wait on a running server."""
    if context.invoked_subcommand is None:
        list_calls(limit, url, key, as_json)
    else:  # Options may come before the subcommand as well as after it.
        given = {"limit": limit, "url": url, "key": key, "as_json": as_json}
        context.default_map = {context.invoked_subcommand: given}


@app.command("list")
def list_calls(
    limit: Limit = None, url: ServerUrl = None, key: ServerKey = None, as_json: AsJson = False
) -> None:
    """List the calls that your key may decide, the oldest first."""
    with _waiting_calls(url, key, as_json) as waiting:
        waiting.show_all(limit)


@app.command()
def show(id: Id, url: ServerUrl = None, key: ServerKey = None, as_json: AsJson = False) -> None:
    """Show one call with all its arguments."""
    with _waiting_calls(url, key, as_json) as waiting:
        waiting.show(id)


@app.command()
def approve(
    id: Id,
    arguments: Arguments = None,
    reason: Reason = None,
    url: ServerUrl = None,
    key: ServerKey = None,
    as_json: AsJson = False,
) -> None:
    """Let a call run."""
    with _waiting_calls(url, key, as_json) as waiting:
        waiting.decide(id, "approve", reason, arguments)


@app.command()
def edit(
    id: Id,
    arguments: Arguments = None,
    reason: Reason = None,
    url: ServerUrl = None,
    key: ServerKey = None,
    as_json: AsJson = False,
) -> None:
    """Change a call's arguments in your editor, and let it run."""
    with _waiting_calls(url, key, as_json) as waiting:
        waiting.decide(id, "approve", reason, waiting.edit(id) if arguments is None else arguments)


@app.command()
def deny(
    id: Id,
    reason: Reason = None,
    url: ServerUrl = None,
    key: ServerKey = None,
    as_json: AsJson = False,
) -> None:
    """Refuse a call. Its run goes on without it."""
    with _waiting_calls(url, key, as_json) as waiting:
        waiting.decide(id, "deny", reason)


@contextmanager
def _waiting_calls(url: str | None, key: str | None, as_json: bool) -> Iterator["WaitingCalls"]:
    """The work is imported only now, so that `--help` is quick."""
    from agentpier.cli.deciding import WaitingCalls
    from agentpier.cli.server_client import ServerClient

    with ServerClient(url, key) as server:
        yield WaitingCalls(server, as_json)
