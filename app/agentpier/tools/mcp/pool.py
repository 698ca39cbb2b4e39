"""The process's MCP servers, which outlive the runtimes that use them."""

import asyncio
from collections import Counter
from collections.abc import Container, Mapping

from agentpier.config.mcp_server import McpServerConfig
from agentpier.tools.mcp.oauth.sign_ins import SignIns
from agentpier.tools.mcp.secrets import inheritable
from agentpier.tools.mcp.toolset import McpToolset

__all__ = ["McpPool", "McpToolset"]

_LIMITS = {"idle_timeout", "max_instances", "max_instances_per_key"}
"""Changing only these restarts nothing, so that raising a limit costs nobody their state."""


class McpPool:
    def __init__(self, running: Container[str] = (), sign_ins: SignIns | None = None) -> None:
        """`running` holds the ids of the runs under way, whose instances are never idle."""
        self._running = running
        self._sign_ins = sign_ins
        self._holders: Counter[McpToolset] = Counter()
        self._closing: set[McpToolset] = set()

    def acquire(
        self, name: str, config: McpServerConfig, environment: Mapping[str, str]
    ) -> McpToolset:
        """Share the server's toolset, or start one in the background. Call it on the loop."""
        inherited = inheritable(environment) if config.command else {}
        same = (
            held
            for held in self._holders
            if (held.name, held.inherited) == (name, inherited)
            and held.config.model_dump(exclude=_LIMITS) == config.model_dump(exclude=_LIMITS)
        )
        toolset = next(same, None) or McpToolset(
            name, config, inherited, self._running, self._sign_ins
        )
        toolset.config = config
        self._holders[toolset] += 1
        return toolset

    def forget(self, key_names: Container[str]) -> None:
        """End the instances of revoked keys, so that a new key of the same name starts afresh."""
        for toolset in self._holders:
            toolset.forget(key_names)

    async def release(self, toolset: McpToolset) -> None:
        """Let go of one `acquire`. The last holder waits until the server has stopped."""
        if self._holders[toolset] > 1:
            self._holders[toolset] -= 1
        else:
            await self._close(toolset)

    async def aclose(self) -> None:
        await asyncio.gather(*map(self._close, [*self._holders, *self._closing]))

    async def _close(self, toolset: McpToolset) -> None:
        del self._holders[toolset]
        self._closing.add(toolset)
        await toolset.aclose()
        # Not in a `finally`: if the caller is cancelled, `aclose` must still wait for the child.
        self._closing.discard(toolset)
