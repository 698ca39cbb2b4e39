"""An OpenAI-compatible gateway that runs the tool loop on the server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agentpier.api.app import create_app
    from agentpier.core.errors import (
        AgentpierError,
        ConfigError,
        GuardError,
        MaxTurnsExceeded,
        ModelStuck,
        NoProviders,
        RunAborted,
        TokenBudgetExceeded,
        TurnTimeout,
    )
    from agentpier.library import RunResult, create_runner
    from agentpier.runners.mock import MockRunner
    from agentpier.telemetry.bus import EventBus
    from agentpier.tools.gates import GatedCall, Verdict, gate
    from agentpier.tools.python import tool
    from agentpier.tools.toolset import ToolContext, ToolError

__all__ = [
    "AgentpierError", "ConfigError", "EventBus", "GatedCall", "GuardError", "MaxTurnsExceeded",
    "MockRunner", "ModelStuck", "NoProviders", "RunAborted", "RunResult", "TokenBudgetExceeded",
    "ToolContext", "ToolError", "TurnTimeout", "Verdict", "create_app", "create_runner", "gate",
    "tool",
]  # fmt: skip

# Lightest first: a name is imported on first use, which keeps `agentpier --help` quick.
_HOMES = (
    "core.errors", "tools.toolset", "tools.python", "tools.gates", "telemetry.bus",
    "runners.mock", "library", "api.app",
)  # fmt: skip


def __getattr__(name: str) -> Any:
    for home in _HOMES if name in __all__ else ():
        if hasattr(module := import_module(f"{__name__}.{home}"), name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
