"""Looks for the two providers that need no setting: Ollama, and a Claude login."""

import asyncio
import math
import time
from contextlib import aclosing, suppress
from dataclasses import replace

from agentpier.core.addresses import is_loopback
from agentpier.core.errors import AgentpierError
from agentpier.providers.provider import Provider
from agentpier.providers.transport import Transport
from agentpier.routing import ladder
from agentpier.routing.route import Snapshot
from agentpier.runners.claude.login import has_login

OLLAMA_SECONDS = 1.0
_LOGIN_PROBE_INTERVAL = 30


async def look_for_ollama(snapshot: Snapshot, ollama: Provider | None) -> Snapshot:
    """While Ollama is down, the names that it last held stay its own."""
    with suppress(AgentpierError, TimeoutError):
        if (
            ollama
            and (names := await asyncio.wait_for(ollama.list_models(), OLLAMA_SECONDS)) is not None
        ):
            return snapshot.with_ollama(frozenset(name.lower() for name in names))
    return snapshot


async def look_for_ollama_once(snapshot: Snapshot) -> Snapshot:
    """For those who have no engine, and so no open transport."""
    if (spec := snapshot.providers.get("ollama")) is None:
        return snapshot
    async with aclosing(Transport()) as transport:
        return await look_for_ollama(snapshot, Provider(spec, transport))


class LoginProbe:
    """The probe starts a process, so it runs only when a login would be used, and seldom."""

    def __init__(self) -> None:
        self._was_found = False
        self._checked = -math.inf

    async def look(self, snapshot: Snapshot, *, is_asked_for: bool) -> Snapshot:
        setup = snapshot.setup
        # A subscription is its owner's: it is not offered on a server that others can use.
        if setup.config.keys or not is_loopback(setup.settings.host):
            return snapshot
        if "CLAUDE_CODE_OAUTH_TOKEN" in setup.environment:
            return replace(snapshot, has_claude_login=True)
        if not setup.settings.discover_claude_login or "anthropic" in snapshot.providers:
            return snapshot
        is_due = time.monotonic() - self._checked > _LOGIN_PROBE_INTERVAL
        if is_due and (is_asked_for or not (snapshot.runner or ladder.provider_rung(snapshot))):
            self._checked = time.monotonic()
            self._was_found = await has_login(setup.environment)
        return replace(snapshot, has_claude_login=self._was_found)
