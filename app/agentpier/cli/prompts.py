"""Where `run` gets what to ask: its arguments, a pipe, or the keyboard."""

import select
import sys

import typer

from agentpier.cli import terminal

_PIPE_SECONDS = 3


def given(words: list[str]) -> str | None:
    """The arguments, then what is piped in. None leaves it to a chat."""
    typed = " ".join(word for word in words if word != "-")
    if sys.stdin is None:
        return typed
    if "-" not in words:
        if sys.stdin.isatty():
            return typed if words else None
        # A parent may hand down a pipe that it never writes to or closes.
        if words and not _has_input(_PIPE_SECONDS):
            terminal.warn(
                f"Standard input was silent for {_PIPE_SECONDS} s, and is left out. Add `-` to "
                "wait for it, or `</dev/null` not to."
            )
            return typed
    return "\n\n".join(filter(None, [typed, sys.stdin.read()]))


def next_typed() -> str | None:
    """One prompt of a chat, or None at Ctrl-D. Lines that were pasted together stay together."""
    try:
        lines = [_line("> ")]
        while _has_input(0.02):
            lines.append(_line(""))
    except EOFError:
        typer.echo(err=True)
        return None
    return "\n".join(lines).strip()


def _line(marker: str) -> str:
    if sys.stdout.isatty():
        return input(marker)
    typer.echo(marker, nl=False, err=True)  # `input` would put it among the answers.
    return input()


def _has_input(seconds: float) -> bool:
    return bool(select.select([sys.stdin], [], [], seconds)[0])
