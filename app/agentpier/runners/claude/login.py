"""Finds out whether Claude Code is logged in, without importing the SDK."""

import asyncio
import dataclasses
import importlib.util
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL

from msgspec.structs import replace

from agentpier.config.schema import Config, ProviderConfig
from agentpier.config.setup import Setup
from agentpier.providers.configured import configured_providers
from agentpier.providers.spec import ProviderSpec

TOKEN = "CLAUDE_CODE_OAUTH_TOKEN"
PROBE_SECONDS = 2
_VARIABLES = ("HOME", "PATH", "USER", "CLAUDE_CONFIG_DIR")


def bundled_executable() -> Path:
    package = importlib.util.find_spec("claude_agent_sdk")
    assert package and package.origin
    return Path(package.origin).with_name("_bundled") / "claude"


def login_provider(setup: Setup) -> ProviderSpec:
    """Anthropic at its usual address, or ANTHROPIC_BASE_URL, with the token as its key."""
    config = Config(providers={"anthropic": ProviderConfig(api_key=setup.environment.get(TOKEN))})
    spec = configured_providers(dataclasses.replace(setup, config=config))["anthropic"]
    origin = TOKEN if TOKEN in setup.environment else "the Claude login (`claude auth login`)"
    return replace(spec, endpoints=(replace(spec.endpoints[0], key_origin=origin),))


async def has_login(environment: Mapping[str, str]) -> bool:
    if TOKEN in environment:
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
