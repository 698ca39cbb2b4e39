"""The `agentpier` command."""

from pathlib import Path
from typing import Annotated

import typer

from agentpier.core.errors import AgentpierError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def agentpier() -> None:
    """An OpenAI-compatible gateway that runs the tool loop on the server."""


@app.command()
def serve(
    host: Annotated[str | None, typer.Option(help="The address to listen on.")] = None,
    port: Annotated[int | None, typer.Option(help="The port; 0 picks a free one.")] = None,
    config: Annotated[Path | None, typer.Option(help="The YAML file.")] = None,
    demo: Annotated[bool, typer.Option("--demo", help="Add a scripted model.")] = False,
) -> None:
    """Run the gateway."""
    from agentpier.api import server
    from agentpier.config.setup import Sources

    def announce(url: str, _: object) -> None:
        typer.echo(f"Agentpier is listening on {url}")
        if demo:
            body = (
                '{"model": "auto", "messages": [{"role": "user", "content": "What time is it?"}]}'
            )
            typer.echo(f"Try it:\n  curl {url}/v1/chat/completions -d '{body}'")

    overrides = {"host": host, "port": port, "config": config, "demo": demo or None}
    try:
        server.serve(Sources(overrides=overrides), announce)
    except AgentpierError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(2) from None
