"""What the commands print and ask. Results go to stdout, and all else to stderr."""

import getpass
import json
import re
import sys
import termios
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from rich.console import Console

# Control codes, the marks that reorder text, and surrogates, which no encoding can write.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Text from a model, a tool or a provider, with nothing that a terminal would obey."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str, limit: int = 160) -> str:
    line = " ".join(text[: 4 * limit].split())
    return line if len(line) <= limit and len(text) <= 4 * limit else f"{line[:limit]}..."


def show(text: str, *, end: str = "\n") -> None:
    typer.echo(printable(text) + end, nl=False)


def show_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """One line for each row, whatever its cells hold, so that `grep` and `wc` work on it."""
    table = [headings, *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    show("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table))


def _cell(value: object) -> str:
    return "-" if value is None else printable(one_line(str(value)))


def note(text: str, colour: str | None = None) -> None:
    typer.secho(printable(text), fg=colour, dim=colour is None, err=True)


def warn(text: str) -> None:
    note(f"warning: {text}", "yellow")


def complain(error: Exception) -> None:
    note(f"error: {error}", "red")


def dollars(usd: float | None) -> str:
    return "unknown" if usd is None else f"${usd:.6f}" if 0 < usd < 0.001 else f"${usd:.4f}"


def console(*, stderr: bool = False) -> "Console":
    """For frames, tables and progress bars. It takes no text as markup."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def is_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def may_prompt(environment: Mapping[str, str], no_prompt: bool) -> bool:
    is_ci = environment.get("CI", "false").lower() not in ("false", "0")
    return is_terminal() and not (no_prompt or is_ci)


def ask(question: str, *, hidden: bool = False) -> str:
    """One line from the keyboard. Ctrl-D ends the command as Ctrl-C does."""
    try:
        if hidden:
            return getpass.getpass(f"{question} (hidden): ", sys.stderr).strip()
        typer.echo(f"{question}: ", nl=False, err=True)
        return input().strip()
    except EOFError:
        raise KeyboardInterrupt from None


def confirm(question: str) -> bool:
    """Only an answer to the question counts: what was typed before it is thrown away."""
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    return ask(f"{question} [y/N]").lower() in ("y", "yes")
