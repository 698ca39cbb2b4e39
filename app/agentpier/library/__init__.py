"""The engine in-process, for programs that want no server."""

from agentpier.library.agent import Agent, RunnerState
from agentpier.library.conversation import Conversation
from agentpier.library.creating import Options, Selection, create_engine, create_runner
from agentpier.library.results import RunResult, RunStream

__all__ = [
    "Agent", "Conversation", "Options", "RunResult", "RunStream", "RunnerState", "Selection",
    "create_engine", "create_runner",
]  # fmt: skip
