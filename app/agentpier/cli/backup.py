"""`agentpier backup` and `agentpier restore`. Both work on the store itself, with no server."""

import signal
import time
from collections import Counter
from collections.abc import Coroutine
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer
from typer import Argument, Option

from agentpier.cli import terminal
from agentpier.cli.options import ConfigFile
from agentpier.core.errors import AgentpierError

if TYPE_CHECKING:
    from agentpier.config.setup import Setup

T = TypeVar("T")

app = typer.Typer()

_KINDS = {
    "runs": "runs",
    "values": "stored responses and turns",
    "detached": "detached runs",
    "keys": "keys",
    "sign_ins": "sign-ins",
    "notices": "webhook notices",
}
_NAMES_SHOWN = 20


class Preference(StrEnum):
    STORE = "store"
    BACKUP = "backup"


@app.command()
def backup(
    file: Annotated[Path, Argument(help="The file to write, or a folder for it.")] = Path(),
    force: Annotated[bool, Option("--force", help="Replace the file if it exists.")] = False,
    config: ConfigFile = None,
) -> None:
    """Save the whole store in one file, even while it is in use."""
    from agentpier.runtime.backup.jobs import back_up

    setup = _setup(config)
    if file.is_dir():
        file /= time.strftime("agentpier-%Y%m%d-%H%M%S.backup", time.gmtime())
    if not file.parent.is_dir():
        raise AgentpierError(f"There is no folder {file.parent}.")
    is_in_store = file.resolve().parent == setup.data_dir.resolve()
    if is_in_store and file.resolve().name.startswith("state.db"):
        raise AgentpierError(f"{file} belongs to the store itself. Choose another name.")
    if file.exists() and not file.is_file():
        raise AgentpierError(f"{file} is not a plain file, which a backup must be.")
    if file.exists() and not force:
        raise AgentpierError(f"{file} exists. Choose another name, or replace it with --force.")
    held = _run(back_up(setup, file.resolve()))
    terminal.show(f"Saved {_store(setup)} in {file} ({file.stat().st_size / 2**20:,.1f} MB).")
    terminal.show(f"It holds all spend and usage{_listed(held)}.")
    if not +held:
        terminal.warn("It has no runs and no keys. Check that this is the store that you meant.")
    if held["sign_ins"] and not (setup.settings.encryption_key or setup.settings.api_key):
        terminal.warn(f"The sign-ins open only with {setup.data_dir}/encryption.key. Keep it too.")
    elif held["sign_ins"]:
        secret = "AP_ENCRYPTION_KEY" if setup.settings.encryption_key else "AP_API_KEY"
        terminal.note(f"To restore the sign-ins, you need the same {secret}.")


@app.command()
def restore(
    file: Annotated[Path, Argument(help="A file that `agentpier backup` made.")],
    prefer: Annotated[
        Preference | None,
        Option(help="Whose key, webhook secret or sign-in stays where each has its own."),
    ] = None,
    config: ConfigFile = None,
) -> None:
    """Add a backup to the store, even while it is in use.

    The store is Valkey if AP_VALKEY_URL is set, and else state.db. It gets what it lacks, and keeps
    what it has. Nothing is counted twice, and a key that either has revoked stays revoked.
    """
    from agentpier.runtime.backup import jobs

    setup = _setup(config)
    done = _run(jobs.restore(setup, file, prefer.value if prefer else None))
    moment = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(done.made_at))
    terminal.show(f"Restored the backup of {moment} to {_store(setup)}.")
    terminal.show(f"Added the spend and usage that were missing{_listed(done.added)}.")
    if names := done.records.new_keys:
        terminal.warn(
            f"These keys are back as they were then: {_some(names)}. "
            "If you have revoked or rotated one since, do so again."
        )
    if names := done.records.changed_keys:
        terminal.warn(f"These keys now have the backup's version: {_some(names)}.")
    if done.added["detached"]:
        terminal.warn(
            "The detached runs go on from where they were then. Stop any server that still has "
            "them in another store, or their tools will run in both."
        )
    if count := done.records.locked:
        terminal.warn(
            f"Sign-ins that no key here decrypts ({count}) count as absent. Add the earlier "
            "server's AP_ENCRYPTION_KEY, or else the text of its encryption.key, to "
            "AP_ENCRYPTION_KEY. If it had neither, restore with its AP_API_KEY and --prefer backup."
        )
    if done.records.kept and prefer is None:
        terminal.note("The store keeps its own tokens of some sign-ins. See --prefer.")
    if done.is_too_large:
        terminal.warn("Raise `history.max_size_mb`, or the server will drop the oldest runs.")


def _setup(config: Path | None) -> "Setup":
    from agentpier.cli.project import project_sources

    return project_sources(config=config).read()


def _run(job: Coroutine[Any, Any, T]) -> T:
    import asyncio
    import logging
    import sqlite3

    # A restore tries keys that may not fit, and itself tells of the sign-ins that none opens.
    logging.getLogger("agentpier.tools.mcp.oauth.vault").setLevel(logging.ERROR)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # To clean up.
    try:
        return asyncio.run(job)
    except sqlite3.Error as error:
        raise AgentpierError(f"SQLite failed: {error}.") from error


def _store(setup: "Setup") -> str:
    return "Valkey" if setup.settings.valkey_url else str(setup.data_dir / "state.db")


def _listed(counts: Counter[str]) -> str:
    parts = [f"{title}: {counts[kind]:,}" for kind, title in _KINDS.items() if counts[kind]]
    return f"; {'; '.join(parts)}" if parts else ""


def _some(names: list[str]) -> str:
    rest = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {rest:,} more" if rest > 0 else "")
