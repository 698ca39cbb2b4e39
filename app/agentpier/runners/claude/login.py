"""Finds out whether Claude Code is logged in, without importing the SDK."""

import asyncio
import importlib.util
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL

PROBE_SECONDS = 2
_VARIABLES = ("HOME", "PATH", "USER", "CLAUDE_CONFIG_DIR")


def bundled_executable() -> Path:
    package = importlib.util.find_spec("claude_agent_sdk")
    assert package and package.origin
    return Path(package.origin).with_name("_bundled") / "claude"


async def has_login(environment: Mapping[str, str]) -> bool:
    if "CLAUDE_CODE_OAUTH_TOKEN" in environment:
        return True
    variables = {name: environment[name] for name in _VARIABLES if name in environment}
    variables["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
    try:
        probe = await asyncio.create_subprocess_exec(
            *(bundled_executable(), "auth", "status"),
            env=variables,
            stdin=DEVNULL,
            stdout=DEVNULL,
            stderr=DEVNULL,
        )
    except OSError:
        return False
    try:
        with suppress(TimeoutError):
            await asyncio.wait_for(probe.wait(), PROBE_SECONDS)
    finally:
        if probe.returncode is None:
            probe.kill()
    return await probe.wait() == 0
