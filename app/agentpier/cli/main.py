"""The `agentpier` command. Each command imports its work when it runs, so `--help` is quick."""

import gc
import io
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

from agentpier.cli import approvals, backup, keys, sign_in, terminal, usage
from agentpier.cli.options import AsJson, ConfigFile
from agentpier.core.errors import AgentpierError, ConfigError

if TYPE_CHECKING:
    from agentpier.config.setup import Sources

_OBJECTS_OF_A_START = 250_000
"""Imports make this many objects and little garbage, so the collector has nothing to do before."""


class _Commands(TyperGroup):
    def main(self, *args: Any, **options: Any) -> Any:
        gc.set_threshold(_OBJECTS_OF_A_START)
        sys.stdout = sys.stdout or Path(os.devnull).open("w")  # noqa: SIM115 - it was closed
        try:
            return super().main(*args, **options)
        except OSError as error:  # Such as a full disk. Typer sees to a closed pipe.
            with suppress(OSError):
                sys.stdout.close()  # Or Python would fail to flush it again as it exits.
            terminal.complain(error)
            sys.exit(1)

    def invoke(self, ctx: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # Not every console has emoji.
        try:
            return super().invoke(ctx)
        except AgentpierError as error:
            terminal.complain(error)
            raise typer.Exit(2 if isinstance(error, ConfigError) else 1) from None
        except KeyboardInterrupt:
            typer.echo(err=True)
            raise


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="New here? Try `agentpier playground --demo`, which needs no key.",
)
config_app = typer.Typer()
app.add_typer(config_app, name="config")
app.add_typer(keys.app, name="keys")
app.add_typer(usage.app)
app.add_typer(approvals.app, name="approvals")
app.add_typer(sign_in.app)
app.add_typer(backup.app)

Host = Annotated[str | None, Option(help="The address to listen on. [default: 127.0.0.1]")]
Port = Annotated[int | None, Option(help="The port; 0 picks a free one. [default: 8000]")]
Demo = Annotated[bool, Option("--demo", help="Add `demo`, a scripted model that needs no key.")]
ModelName = Annotated[
    str, Option("--model", "-m", metavar="NAME", help="A model, tier or profile.")
]
Approved = Annotated[
    list[str] | None,
    Option(metavar="PATTERN", help="Approve these tools unasked, such as 'files.*'. Repeatable."),
]


def _sources(config: Path | None, demo: bool = False, **settings: object) -> "Sources":
    from agentpier.cli.project import project_sources

    return project_sources(config=config, demo=demo or None, **settings)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        terminal.show(f"agentpier {version('agentpier')}")
        raise typer.Exit


@app.callback()
def agentpier(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """An OpenAI-compatible gateway that runs the tool loop on the server."""


@app.command()
def serve(
    host: Host = None,
    port: Port = None,
    workers: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Processes on the port. Several need Valkey. [default: 1]"),
    ] = None,
    config: ConfigFile = None,
    demo: Demo = False,
) -> None:
    """Run the gateway."""
    from agentpier.cli import serving

    serving.serve(_sources(config, demo, host=host, port=port, workers=workers))


@app.command()
def playground(
    host: Host = None,
    port: Port = None,
    config: ConfigFile = None,
    demo: Demo = False,
    browser: Annotated[bool, Option(help="Open the page, or only print its address.")] = True,
) -> None:
    """Run the gateway and open the dashboard's chat."""
    from agentpier.cli import serving

    serving.playground(_sources(config, demo, host=host, port=port), opens_browser=browser)


@app.command()
def run(
    prompt: Annotated[
        list[str] | None, Argument(help="What to ask. What is piped in follows it.")
    ] = None,
    model: ModelName = "auto",
    system: Annotated[
        str | None, Option("--system", "-s", metavar="TEXT", help="A system prompt.")
    ] = None,
    approve: Approved = None,
    config: ConfigFile = None,
    demo: Demo = False,
    as_json: AsJson = False,
) -> None:
    """Stream an answer, or chat. No server is needed.

    The answer goes to standard output, and tool calls to standard error. Without a prompt this is
    a chat, unless one is piped in.
    """
    from agentpier.cli import chat

    sources = _sources(config, demo)
    chat.run(sources, prompt or [], model, system=system, approved=approve or (), as_json=as_json)


@app.command("eval")
def evaluate(
    cases: Annotated[Path, Argument(help="A YAML file of prompts and expectations.")],
    model: Annotated[
        list[str] | None,
        Option("--model", "-m", metavar="NAME", help="In place of the file's. Repeatable."),
    ] = None,
    concurrency: Annotated[int, Option(min=1, metavar="N", help="How many cases run at once.")] = 4,
    approve: Approved = None,
    config: ConfigFile = None,
    demo: Demo = False,
    as_json: AsJson = False,
) -> None:
    """Test prompts against one or more models.

    Exits with 1 if a case fails. A file looks like this:

    \b
      models: [sonnet, assistant]
      cases:
        - prompt: What is the capital of France?
          expect: {contains: Paris}

    A case can also expect `equals`, `not_contains`, `matches`, `tools` and `json_schema`.
    """
    from agentpier.cli import evaluation

    has_passed = evaluation.evaluate(
        _sources(config, demo),
        cases,
        model or (),
        concurrency=concurrency,
        approved=approve or (),
        as_json=as_json,
    )
    raise typer.Exit(0 if has_passed else 1)


@app.command()
def init(
    path: Annotated[
        str | None, Argument(help="A file or a folder. [default: agentpier.yaml]")
    ] = None,
) -> None:
    """Write a starter config. It never overwrites a file."""
    from agentpier.cli import starter

    starter.write_starter(path)


@app.command()
def resolve(
    model: Annotated[str, Argument(help="A model, tier or profile.")] = "auto",
    config: ConfigFile = None,
    demo: Demo = False,
    as_json: AsJson = False,
) -> None:
    """Explain where a model's requests would go, and why."""
    from agentpier.cli import resolving

    resolving.show_route(_sources(config, demo), model, as_json=as_json)


@app.command()
def connect(
    client: Annotated[
        str, Argument(help="codex, claude-code, gemini, opencode, cursor, vscode or open-webui.")
    ],
    model: ModelName = "auto",
    mcp: Annotated[
        str | None,
        Option(metavar="PROFILE", help="Give the client this profile's tools, and not a model."),
    ] = None,
    url: Annotated[
        str | None,
        Option(
            "--url",
            metavar="ADDRESS",
            help="Where the client finds the gateway. [default: from AP_HOST and AP_PORT]",
        ),
    ] = None,
    context_window: Annotated[
        int | None,
        Option(min=1024, max=10**9, metavar="TOKENS", help="In place of the catalogue's figure."),
    ] = None,
    config: ConfigFile = None,
    demo: Demo = False,
) -> None:
    """Print the settings that point a client at the gateway.

    The settings go to standard output, and where to paste them to standard error. No file is
    changed, and no key is shown.
    """
    from agentpier.cli import connecting

    sources = _sources(config, demo)
    if mcp is None:
        connecting.show_settings(sources, client, model, url=url, window=context_window)
    else:
        connecting.show_mcp_settings(sources, client, mcp, url=url)


@app.command("import")
def import_(
    file: Annotated[Path, Argument(help="LiteLLM's config.yaml, or an editor's MCP file.")],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="The new file. [default: agentpier.yaml]"),
    ] = None,
) -> None:
    """Make a config from LiteLLM's, or from an editor's MCP servers.

    It lists what it could not carry over. No file is changed, and no secret is shown.
    """
    from agentpier.cli.importing.command import import_file

    import_file(file, output)


@app.command()
def doctor(config: ConfigFile = None, as_json: AsJson = False) -> None:
    """Check the config, providers, models and MCP servers.

    Each finding comes with its fix. Exits with 1 if one is an error. No model is called.
    """
    from agentpier.cli.doctor import examine

    raise typer.Exit(0 if examine(_sources(config), as_json=as_json) else 1)


@app.command()
def pull(
    model: Annotated[str, Argument(help="opus, sonnet, haiku, or an Ollama model.")] = "sonnet",
    config: ConfigFile = None,
) -> None:
    """Have Ollama download a model."""
    from agentpier.cli import pulling

    pulling.pull(_sources(config), model)


@config_app.callback(invoke_without_command=True)
def show_config(context: typer.Context, config: ConfigFile = None, as_json: AsJson = False) -> None:
    """Show or change the variables. Secrets stay hidden."""
    from agentpier.cli import variables

    context.obj = _sources(config)
    if context.invoked_subcommand is None:
        variables.show_variables(context.obj, as_json=as_json)


@config_app.command("set")
def set_variable(
    context: typer.Context,
    name: Annotated[str | None, Argument(help="The variable, or NAME=VALUE.")] = None,
    value: Annotated[str | None, Argument(help="Its value.")] = None,
) -> None:
    """Check a value and save it in .env.

    Leave the value out to type it at a hidden prompt or pipe it in, which keeps a secret out of
    your shell's history. Leave the name out too to pick it from a list.
    """
    from agentpier.cli import picker, variables

    if name is None:
        picker.pick_and_set(context.obj)
    else:
        variables.set_variable(context.obj, name, value)


@config_app.command("unset")
def unset_variable(context: typer.Context, name: str) -> None:
    """Remove a variable from .env."""
    from agentpier.cli import variables

    variables.unset_variable(context.obj, name)
