"""An OpenAI-compatible gateway that runs the tool loop on the server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agentpier.api.app import create_app
    from agentpier.core.answer import Answer
    from agentpier.core.context import RunContext, Runner
    from agentpier.core.errors import (
        AgentpierError,
        ConfigError,
        GuardError,
        InvalidArgument,
        InvalidOutput,
        InvalidRequest,
        MaxTurnsExceeded,
        ModelNotFound,
        ModelStuck,
        NoProviders,
        RunAborted,
        TokenBudgetExceeded,
        TurnTimeout,
        UpstreamError,
    )
    from agentpier.core.events import (
        ContextCompacted,
        ConversationEnd,
        ConversationStart,
        Event,
        EventsDropped,
        GateDecision,
        HarnessNative,
        InputRequest,
        IterationEnd,
        IterationStart,
        KeyChanged,
        LlmEnd,
        LlmRetry,
        LlmStart,
        MessageCancel,
        MessageChunk,
        MessageComplete,
        MessageEnd,
        MessageStart,
        ReasoningChunk,
        RunError,
        RuntimeState,
        ThinkingStart,
        ToolEnd,
        ToolEvent,
        ToolIntent,
        ToolProgress,
        ToolRejected,
        ToolsetSkipped,
        ToolStart,
    )
    from agentpier.core.messages import Image, Message, Text, ToolCall, ToolResult
    from agentpier.core.models import Model, ModelCall, ModelInfo
    from agentpier.core.parts import (
        CallDelta,
        CallStart,
        Finish,
        ReasoningDelta,
        TextDelta,
        Usage,
        Write,
    )
    from agentpier.core.request import Request
    from agentpier.library import (
        Agent,
        Conversation,
        RunnerState,
        RunResult,
        RunStream,
        create_runner,
    )
    from agentpier.runners.agent import AgentRunner
    from agentpier.runners.mock import MockRunner
    from agentpier.telemetry.bus import EventBus
    from agentpier.tools.gates import GatedCall, Verdict, gate
    from agentpier.tools.python import tool
    from agentpier.tools.toolset import ToolContext, ToolError

__all__ = [
    "Agent", "AgentRunner", "AgentpierError", "Answer", "CallDelta", "CallStart", "ConfigError",
    "ContextCompacted", "Conversation", "ConversationEnd", "ConversationStart", "Event", "EventBus",
    "EventsDropped", "Finish", "GateDecision", "GatedCall", "GuardError", "HarnessNative", "Image",
    "InputRequest", "InvalidArgument", "InvalidOutput", "InvalidRequest", "IterationEnd",
    "IterationStart", "KeyChanged", "LlmEnd", "LlmRetry", "LlmStart", "MaxTurnsExceeded", "Message",
    "MessageCancel", "MessageChunk", "MessageComplete", "MessageEnd", "MessageStart", "MockRunner",
    "Model", "ModelCall", "ModelInfo", "ModelNotFound", "ModelStuck", "NoProviders",
    "ReasoningChunk", "ReasoningDelta", "Request", "RunAborted", "RunContext", "RunError",
    "RunResult", "RunStream", "Runner", "RunnerState", "RuntimeState", "Text", "TextDelta",
    "ThinkingStart", "TokenBudgetExceeded", "ToolCall", "ToolContext", "ToolEnd", "ToolError",
    "ToolEvent", "ToolIntent", "ToolProgress", "ToolRejected", "ToolResult", "ToolStart",
    "ToolsetSkipped", "TurnTimeout", "UpstreamError", "Usage", "Verdict", "Write", "create_app",
    "create_runner", "gate", "tool",
]  # fmt: skip

# Lightest first: a name is imported on first use, which keeps `agentpier --help` quick.
_HOMES = (
    "core.errors", "core.events", "core.messages", "core.parts", "core.request", "core.answer",
    "core.models", "core.context", "tools.toolset", "tools.python", "tools.gates", "telemetry.bus",
    "runners.agent", "runners.mock", "library", "api.app",
)  # fmt: skip


def __getattr__(name: str) -> Any:
    for home in _HOMES if name in __all__ else ():
        if hasattr(module := import_module(f"{__name__}.{home}"), name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
