"""Before a command that needs a model: says which credentials are missing, and offers to ask."""

import textwrap
from collections.abc import Callable, Sequence

import typer

from agentpier.cli import terminal
from agentpier.cli.offline import discover, snapshot_of
from agentpier.cli.variables import check_values, save
from agentpier.config.setup import Sources
from agentpier.core.errors import ConfigError
from agentpier.routing import ladder
from agentpier.routing.preflight import Preflight, check, declared
from agentpier.routing.route import Snapshot
from agentpier.runtime import supervisor

Answers = dict[str, str | None]

_MENU = """
  1  Set an Anthropic key
  2  Set an OpenAI key
  3  Configure a gateway
  4  Continue on the Claude login
  5  Quit
"""
_LOGIN, _QUIT = "4", "5"


def preflight(sources: Sources, names: Sequence[str] = ()) -> None:
    """Check `names`, or else every model that the config declares."""
    snapshot, found = _look(sources, names)
    setup = snapshot.setup
    may_prompt = terminal.may_prompt(setup.environment, setup.settings.no_prompt)
    if setup.settings.log_format == "json" and not may_prompt:
        return  # A program reads stderr, and the log tells it what is missing.
    while found.is_blocked:
        _show_missing(found, snapshot)
        has_saved = may_prompt and _offer(sources)
        if may_prompt:
            snapshot, found = _look(sources, names)
        if found.is_blocked and not has_saved:
            _go_on_without(snapshot, was_asked=may_prompt)
            return
    # A name that was asked for gets its own error when it runs.
    for gap in () if names else _gaps(found, snapshot):
        terminal.warn(gap)


def _look(sources: Sources, names: Sequence[str]) -> tuple[Snapshot, Preflight]:
    snapshot = snapshot_of(sources.read())
    names = names or declared(snapshot)
    found = check(snapshot, names)
    if found.is_blocked or found.needs or found.unmatched:
        snapshot = discover(snapshot, names)
    return snapshot, check(snapshot, names)


def _go_on_without(snapshot: Snapshot, *, was_asked: bool) -> None:
    if was_asked:
        terminal.warn(
            "No Claude login serves these models yet. Log in with `claude`, or run `claude "
            "setup-token` and `agentpier config set CLAUDE_CODE_OAUTH_TOKEN`."
        )
    shown = ladder.no_providers(snapshot).message
    supervisor.log.addFilter(lambda record: record.getMessage() != shown)


def _gaps(found: Preflight, snapshot: Snapshot) -> list[str]:
    gaps = [
        f"{provider} is needed for {_listed(names)}, but {ladder.why_absent(provider, snapshot)}"
        for provider, names in found.needs.items()
    ]
    if found.unmatched:
        gaps.append(
            f"No family matches {_listed(found.unmatched)}. Write `provider/model`, give the "
            "profile a `provider`, or set AP_GATEWAY_BASE_URL."
        )
    return gaps


def _show_missing(found: Preflight, snapshot: Snapshot) -> None:
    from rich.panel import Panel

    screen, paragraphs = terminal.console(stderr=True), _gaps(found, snapshot)
    if found.needs_any:
        paragraphs.append(ladder.no_providers(snapshot).message)
    paragraphs.append("`agentpier config set NAME` stores a key in .env.")
    lines = terminal.printable("\n\n".join(paragraphs)).split("\n")
    width = min(max(screen.width, 40), 100) - 4
    text = "\n".join(
        textwrap.fill(line, width, subsequent_indent="    " * line.startswith(" "))
        for line in lines
    )
    screen.print(Panel(text, title="Missing credentials", border_style="yellow", expand=False))


def _listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _offer(sources: Sources) -> bool:
    """Show the menu until something is saved (True), or the user goes on without (False)."""
    questions: dict[str, Callable[[], Answers]] = {
        "1": lambda: _key("ANTHROPIC_API_KEY"),
        "2": lambda: _key("OPENAI_API_KEY"),
        "3": lambda: _gateway(sources),
    }
    while True:
        typer.echo(_MENU, err=True)
        choice = _choose("Choose 1 to 5", [*questions, _LOGIN, _QUIT])
        if choice == _QUIT:
            raise typer.Exit(1)
        if choice == _LOGIN:
            return False
        try:
            if answers := questions[choice]():
                save(sources, answers)
                return True
        except ConfigError as error:
            terminal.complain(error)


def _choose(question: str, choices: Sequence[str]) -> str:
    while (answer := terminal.ask(question).lower()) not in choices:
        terminal.note(f"Type one of {', '.join(filter(None, choices))}. Ctrl-C leaves.")
    return answer


def _key(name: str) -> Answers:
    key = terminal.ask(name, hidden=True)
    return {name: key} if key else {}


def _gateway(sources: Sources) -> Answers:
    if not (url := terminal.ask("Base URL, such as http://localhost:4000/v1")):
        return {}
    check_values(sources, {"AP_GATEWAY_BASE_URL": url})  # Before the secrets are typed in vain.
    kind = _choose("Auth: bearer, basic or none [bearer]", ("", "bearer", "basic", "none"))
    key = terminal.ask("Key", hidden=True) if kind in ("", "bearer") else None
    user = terminal.ask("User") if kind == "basic" else None
    password = terminal.ask("Password", hidden=True) if kind == "basic" else None
    prefix = terminal.ask("Model prefix, such as anthropic/ or auto [none]")
    return {
        "AP_GATEWAY_BASE_URL": url,
        "AP_GATEWAY_API_KEY": key or None,
        "AP_GATEWAY_BASIC_USER": user or None,
        "AP_GATEWAY_BASIC_PASS": password or None,
        "AP_GATEWAY_MODEL_PREFIX": None if prefix.lower() in ("", "none") else prefix,
    }
