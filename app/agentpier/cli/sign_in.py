"""`agentpier login` and `agentpier logout`. They import little, so that `--help` is quick."""

import sys
import time
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer, echo

from agentpier.cli.options import ServerKey, ServerUrl

if TYPE_CHECKING:
    from agentpier.cli.server_client import ServerClient

app = Typer()

_POLL_SECONDS = 0.5

_Server = Annotated[str, Argument(metavar="SERVER", help="An MCP server with `auth: oauth`.")]
_User = Annotated[
    str | None, Option(metavar="ID", help="The end user, for a server with `scope: user`.")
]
_ForKey = Annotated[
    str | None, Option("--for", metavar="NAME", help="Another key's name. It takes the admin key.")
]


@app.command()
def login(
    server: _Server,
    user: _User = None,
    for_key: _ForKey = None,
    browser: Annotated[bool, Option(help="Open the link as well as print it.")] = True,
    url: ServerUrl = None,
    key: ServerKey = None,
) -> None:
    """Sign in to an MCP server, through the running gateway."""
    import webbrowser

    from agentpier.cli.server_client import ServerClient
    from agentpier.core.errors import AgentpierError

    whose = {"key": for_key, "user": user}
    with ServerClient(url, key) as gateway:
        link = gateway.json("POST", "/sign-ins", body={"server": server, **whose})
        before = _signed_in_at(gateway, server, whose)
        echo(f"Open this link to sign in to {server}:\n{link['url']}")
        if browser and sys.stdout.isatty():
            webbrowser.open(link["url"])
        while _signed_in_at(gateway, server, whose) in (before, None):
            if time.time() > link["expires_at"]:
                raise AgentpierError("The link has expired. Run this again for a new one.")
            time.sleep(_POLL_SECONDS)
    echo(f"Signed in to {server}.")


@app.command()
def logout(
    server: _Server,
    user: _User = None,
    for_key: _ForKey = None,
    url: ServerUrl = None,
    key: ServerKey = None,
) -> None:
    """Revoke a sign-in to an MCP server."""
    from agentpier.cli.server_client import ServerClient, segment

    with ServerClient(url, key) as gateway:
        gone = gateway.json(
            "DELETE", f"/sign-ins/{segment(server)}", {"key": for_key, "user": user}
        )
    echo(f"Signed out of {server}.")
    if not gone["revoked_at_provider"]:
        echo("The provider did not confirm it. You can also remove the app in your account there.")


def _signed_in_at(gateway: "ServerClient", server: str, whose: dict[str, str | None]) -> Any:
    from agentpier.cli.server_client import segment
    from agentpier.core.errors import AgentpierError

    try:
        return gateway.json("GET", f"/sign-ins/{segment(server)}", whose)["signed_in_at"]
    except AgentpierError as error:
        if error.code != "sign_in_not_found":
            raise
        return None
