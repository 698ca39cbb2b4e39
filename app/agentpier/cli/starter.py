"""`init`: writes a starter config."""

import os
import shlex
from importlib.resources import files
from pathlib import Path

from agentpier.cli import terminal
from agentpier.config.file import DEFAULT_PATHS, find_config
from agentpier.core.errors import ConfigError


def write_starter(named: str | None) -> None:
    # A new file at the first usual place would hide one at the second.
    path = Path(named or ".")
    if path.is_dir() or (named or "").endswith(("/", os.sep)):
        path = find_config(None, path) or path / DEFAULT_PATHS[0]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write((files(__package__) / "starter.yaml").read_bytes())
    except FileExistsError as error:
        raise ConfigError(
            f"{error.filename} already exists. Edit it, or name a new file."
        ) from None
    except OSError as error:
        raise ConfigError(f"{path} cannot be written: {error.strerror}.") from error
    flag = "" if path in DEFAULT_PATHS else f" --config {shlex.quote(str(path))}"
    terminal.show(f"Wrote {path}. Check it with `agentpier doctor{flag}`.")
    terminal.show(f'Then try it: agentpier run{flag} -m assistant "What time is it?"')
