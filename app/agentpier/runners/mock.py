"""A scripted model inside the real loop, so tools, gates, guards and events are the real ones."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from msgspec.structs import replace

from agentpier.core.context import RunContext
from agentpier.core.errors import InvalidRequest
from agentpier.core.messages import Message, Text, ToolCall, ToolResult, text_of
from agentpier.core.models import ModelCall, ModelInfo, estimate_prompt, estimate_tokens
from agentpier.core.parts import Part, ReasoningDelta, TextDelta, Usage, Write
from agentpier.core.request import Request
from agentpier.formats.codec import encode
from agentpier.formats.decoder import Calls
from agentpier.runners.agent import AgentRunner

ANYTHING = "*"


@dataclass(frozen=True)
class MockCall:
    """One request that the mock received."""

    prompt: str
    request: Request


@dataclass(frozen=True)
class _Response:
    content: str
    tool_calls: Sequence[Mapping[str, Any]]
    reasoning: str
    delay: float
    error: Exception | None


class MockRunner:
    provider = "mock"
    retries = 0

    def __init__(self, *, model: str = "mock", keep_history: bool = True) -> None:
        self.info = ModelInfo(model)
        self.call_history: list[MockCall] = []
        self._keeps_history = keep_history
        self._responses: dict[str, _Response] = {}

    def add_response(
        self,
        trigger: str,
        content: str = "",
        *,
        tool_calls: Sequence[Mapping[str, Any]] = (),
        reasoning: str = "",
        delay: float = 0,
        error: Exception | None = None,
    ) -> Self:
        """Answer a last user message that contains `trigger`, in any letter case.

        The first trigger that matches wins, and `*` matches when no other does. `tool_calls`,
        each a `name` with `arguments`, come first; `content` follows once they have results,
        with `{results}` standing for those.
        """
        self._responses[trigger.lower()] = _Response(content, tool_calls, reasoning, delay, error)
        return self

    async def run(self, request: Request, context: RunContext) -> None:
        if self._keeps_history:
            self.call_history.append(MockCall(_prompt(request), request))
        await AgentRunner().run(request, replace(context, models=[self]))

    async def complete(self, call: ModelCall, write: Write) -> None:
        request = call.request
        response = self._match(_prompt(request))
        await asyncio.sleep(response.delay)
        if response.error is not None:
            raise response.error
        results = [b for b in request.messages[-1].content if type(b) is ToolResult]
        parts: list[Part] = []
        if response.reasoning and not results:
            parts.append(ReasoningDelta(response.reasoning))
        calls, said = Calls(), Message("assistant", [])
        for key, scripted in enumerate(() if results else response.tool_calls):
            arguments = encode(scripted.get("arguments", {})).decode()
            parts += [calls.start(key, None, scripted["name"]), calls.extend(key, arguments)]
            said.content.append(ToolCall("", scripted["name"], arguments))
        if not calls:
            found = "\n".join(text_of(result.content) for result in results)
            said.content.append(Text(response.content.replace("{results}", found)))
            parts += map(TextDelta, re.findall(r"\S+\s*|\s+", said.text))
        usage = Usage(estimate_prompt(request), estimate_tokens([said]), cost_usd=0.0)
        await write([*parts, *calls.finish("stop"), usage])

    def _match(self, prompt: str) -> _Response:
        triggers = (t for t in self._responses if t != ANYTHING and t in prompt.lower())
        if (trigger := next(triggers, ANYTHING)) not in self._responses:
            raise InvalidRequest(
                "The mock has no response for this prompt. Add one, or a `*`, with `add_response`.",
                code="mock_no_response",
            )
        return self._responses[trigger]


def stock_mock() -> MockRunner:
    """The mock that settings select, where nobody can script it."""
    text = "This is Agentpier's mock runner: no model saw your message."
    return MockRunner(keep_history=False).add_response(ANYTHING, text)


def demo_mock() -> MockRunner:
    return MockRunner(model="demo", keep_history=False).add_response(
        ANYTHING,
        "I am Agentpier's demo: a script, not a model. I called the real tool `clock.now` on the "
        "server, and it said:\n\n{results}\n\nSet a provider key or start Ollama for real answers.",
        tool_calls=[{"name": "now", "arguments": {"timezone": "UTC"}}],
    )


def _prompt(request: Request) -> str:
    return next((m.text for m in reversed(request.messages) if m.role == "user"), "")
