"""`connect`: prints the settings that point a client at the gateway."""

import math
from dataclasses import replace
from urllib.parse import urlsplit

from agentpier.cli import terminal
from agentpier.cli.client_settings import CLIENTS, GatewaySettings
from agentpier.cli.mcp_settings import MCP_CLIENTS, McpSettings
from agentpier.cli.offline import discover, snapshot_of
from agentpier.cli.options import KEY_VARIABLE
from agentpier.config.address import checked_address, own_address
from agentpier.config.profile import Profile
from agentpier.config.setup import Setup, Sources
from agentpier.core.addresses import is_loopback
from agentpier.core.errors import AgentpierError, ConfigError, ModelNotFound
from agentpier.routing.resolver import AUTO, default_name, resolve
from agentpier.runtime.key_store import has_stored_keys
from agentpier.runtime.model_list import common_facts

_SET_KEY = f"First set {KEY_VARIABLE} to your key for the gateway."
_SPARE_SECONDS = 30


def show_settings(
    sources: Sources, name: str, model: str, *, url: str | None, window: int | None
) -> None:
    if (client := CLIENTS.get(name.lower())) is None:
        if name.lower() in MCP_CLIENTS:
            raise ConfigError(f"For `{name}` there are only MCP settings: add --mcp PROFILE.")
        raise ConfigError(f"There is no client `{name}`. Choose from {', '.join(CLIENTS)}.")
    if not (model.strip() and model.isprintable()):
        raise ConfigError("--model needs a name, without control characters.")
    setup = sources.read()
    to = GatewaySettings(_address(setup, url), model, _needs_key(setup, url))
    try:
        to = _with_model(to, setup)
    except AgentpierError as error:
        # The gateway may have profiles and provider keys that this shell lacks.
        if isinstance(error, ModelNotFound) and not url:
            raise ConfigError(str(error)) from None
        terminal.warn(
            f"`{model}` would not run with the config and variables here. "
            "`agentpier resolve` tells why."
        )
    to = replace(to, window=window or to.window)

    for paste in client.settings(to):
        terminal.note(f"{paste.where}:")
        terminal.show(paste.text)
    if to.needs_key and client.reads_variables:
        terminal.note(_SET_KEY)
    if client.wants_window and not to.window:
        terminal.warn(
            f"The context window of `{model}` is unknown, so the client may compact too late. "
            "Give it with --context-window."
        )
    if client.if_loopback and is_loopback(urlsplit(to.url).hostname or ""):
        terminal.warn(client.if_loopback)


def show_mcp_settings(sources: Sources, name: str, profile: str, *, url: str | None) -> None:
    if (client := MCP_CLIENTS.get(name.lower())) is None:
        raise ConfigError(f"There is no MCP client `{name}`. Choose from {', '.join(MCP_CLIENTS)}.")
    if not (profile.strip() and profile.isprintable()):
        raise ConfigError("--mcp needs a profile's name, without control characters.")
    setup = sources.read()
    profiles = setup.config.profiles
    if profile not in profiles and profile != AUTO:
        problem = f"There is no profile `{profile}` in the config here."
        if url is None:
            raise ConfigError(f"{problem} The profiles are: {', '.join(profiles) or 'none'}.")
        terminal.warn(problem)
    meant = default_name(snapshot_of(setup)) if profile == AUTO else profile
    limits = profiles.get(meant, Profile())
    seconds = math.ceil(limits.approval_timeout + limits.tool_timeout) + _SPARE_SECONDS
    to = McpSettings(_address(setup, url), profile, _needs_key(setup, url), seconds)
    paste = client(to)
    terminal.note(f"{paste.where}:")
    terminal.show(paste.text)
    if KEY_VARIABLE in paste.text:
        terminal.note(_SET_KEY)


def _address(setup: Setup, url: str | None) -> str:
    return own_address(setup.settings) if url is None else checked_address(url)


def _needs_key(setup: Setup, url: str | None) -> bool:
    """Another address may be another gateway, whose keys we cannot see."""
    is_in_setup = bool(setup.settings.api_key or setup.config.keys)
    return bool(url) or is_in_setup or has_stored_keys(setup.data_dir)


def _with_model(to: GatewaySettings, setup: Setup) -> GatewaySettings:
    snapshot = discover(snapshot_of(setup), [to.model])
    route = resolve(to.model, snapshot)
    facts = common_facts(route, snapshot)
    return replace(
        to,
        is_profile=route.profile in setup.config.profiles,
        window=facts.get("max_input_tokens"),
        most_output=facts.get("max_output_tokens"),
        sees_images=bool(facts.get("supports_vision")),
    )
