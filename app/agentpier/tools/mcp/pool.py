"""The process's MCP connections, which outlive the runtimes that use them."""

import asyncio
from collections import Counter
from collections.abc import Mapping

from agentpier.config.schema import McpServerConfig
from agentpier.tools.mcp.secrets import inheritable
from agentpier.tools.mcp.toolset import McpToolset

__all__ = ["McpPool", "McpToolset"]


class McpPool:
    def __init__(self) -> None:
        self._holders: Counter[McpToolset] = Counter()
        self._closing: set[McpToolset] = set()

    def acquire(
        self, name: str, config: McpServerConfig, environment: Mapping[str, str]
    ) -> McpToolset:
        """Share the server's connection, or start one in the background. Call it on the loop."""
        wanted = (name, config, inheritable(environment) if config.command else {})
        same = (
            held for held in self._holders if (held.name, held.config, held.inherited) == wanted
        )
        toolset = next(same, None) or McpToolset(*wanted)
        self._holders[toolset] += 1
        return toolset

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
