"""A scripted model inside the real loop, so tools, gates, guards and events are the real ones."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Self

from msgspec.structs import replace

from agentpier.core.answer import Answer
from agentpier.core.context import RunContext
from agentpier.core.errors import InvalidArgument, InvalidRequest
from agentpier.core.messages import Message, Text, ToolCall, ToolResult, text_of
from agentpier.core.models import ModelCall, ModelInfo, estimate_prompt, estimate_tokens
from agentpier.core.parts import Part, ReasoningDelta, TextDelta, Usage, Write
from agentpier.core.request import Request
from agentpier.formats.codec import encode
from agentpier.formats.decoder import CallNumbering
from agentpier.formats.json_prompt import CORRECTION
from agentpier.runners.agent import AgentRunner
from agentpier.runners.scripted_results import ScriptedResults

ANYTHING = "*"
_DEMO_IS = "I am Agentpier's demo: a script, not a model."
_DEMO_ADVICE = "Set a provider key or start Ollama for real answers."


@dataclass(frozen=True)
class MockCall:
    """One request that the mock received."""

    prompt: str
    request: Request


@dataclass(frozen=True)
class _Response:
    content: str
    tool_calls: Sequence[Mapping[str, Any]] = ()
    reasoning: str = ""
    delay: float = 0
    error: Exception | None = None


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
        with `{results}` standing for those. A call may have a `result` of its own, which it gets
        if the run has no tool of that name.
        """
        for call in tool_calls:
            if "name" not in call or call.keys() - {"name", "arguments", "result", "id"}:
                message = (
                    "Each of `tool_calls` has a `name`, and may have `arguments` and `result`."
                )
                raise InvalidArgument(message, param="tool_calls")
        self._responses[trigger.lower()] = _Response(content, tool_calls, reasoning, delay, error)
        return self

    async def run(self, request: Request, context: RunContext) -> Answer:
        if self._keeps_history:
            self.call_history.append(MockCall(_prompt(request), request))
        scripts = (response.tool_calls for response in self._responses.values())
        has_results = any("result" in call for calls in scripts for call in calls)
        scripted = self._match(request).tool_calls if has_results else ()
        if results := [(c["name"], _arguments(c), c["result"]) for c in scripted if "result" in c]:
            context = replace(context, executor=ScriptedResults(context, results))
        return await AgentRunner().run(request, replace(context, models=[self]))

    async def complete(self, call: ModelCall, write: Write) -> None:
        request = call.request
        response = self._match(request)
        await asyncio.sleep(response.delay)
        if response.error is not None:
            raise response.error
        said = [Message("assistant", []) for _ in range(request.params.get("n", 1))]
        parts = [part for n, own in enumerate(said) for part in _play(response, request, n, own)]
        usage = Usage(estimate_prompt(request), estimate_tokens(said), cost_usd=0.0)
        await write([*parts, usage])

    def _match(self, request: Request) -> _Response:
        prompt = _prompt(request).lower()
        triggers = (t for t in self._responses if t != ANYTHING and t in prompt)
        if (trigger := next(triggers, ANYTHING)) not in self._responses:
            raise InvalidRequest(
                "The mock has no response for this prompt. Add one, or a `*`, with `add_response`.",
                code="mock_no_response",
            )
        return self._responses[trigger]


def _play(response: _Response, request: Request, choice: int, said: Message) -> list[Part]:
    """One choice's parts. What they say is added to `said`, to be counted."""
    since = takewhile(lambda message: not _is_prompt(message), reversed(request.messages))
    latest = next((message.content for message in since if message.role == "tool"), [])
    results = [block for block in latest if type(block) is ToolResult]
    parts: list[Part] = []
    if response.reasoning and not results:
        parts.append(ReasoningDelta(response.reasoning, choice))
    calls, may_call = CallNumbering(choice), not results and request.tool_choice != "none"
    for key, scripted in enumerate(response.tool_calls if may_call else ()):
        text = _arguments(scripted)
        parts += [calls.start(key, None, scripted["name"]), calls.extend(key, text)]
        said.content.append(ToolCall("", scripted["name"], text))
    if not calls:
        found = "\n".join(text_of(result.content) for result in results)
        said.content.append(Text(response.content.replace("{results}", found)))
        parts += [TextDelta(word, choice) for word in re.findall(r"\S+\s*|\s+", said.text)]
    return [*parts, *calls.finish("stop")]


class _Demo(MockRunner):
    def _match(self, request: Request) -> _Response:
        if request.tool_choice == "none" or all(tool.name != "now" for tool in request.tools):
            return _Response(f"{_DEMO_IS} {_DEMO_ADVICE}")
        return _Response(
            f"{_DEMO_IS} I called the real tool `clock.now` on the server, and it said:\n\n"
            f"{{results}}\n\n{_DEMO_ADVICE}",
            tool_calls=[{"name": "now", "arguments": {"timezone": "UTC"}}],
        )


def stock_mock() -> MockRunner:
    """The mock that settings select, where nobody can script it."""
    text = "This is Agentpier's mock runner: no model saw your message."
    return MockRunner(keep_history=False).add_response(ANYTHING, text)


def demo_mock() -> MockRunner:
    return _Demo(model="demo", keep_history=False)


def _arguments(call: Mapping[str, Any]) -> str:
    arguments = call.get("arguments", {})
    return arguments if isinstance(arguments, str) else encode(arguments).decode()


def _prompt(request: Request) -> str:
    return next((m.text for m in reversed(request.messages) if _is_prompt(m)), "")


def _is_prompt(message: Message) -> bool:
    return message.role == "user" and not message.text.startswith(CORRECTION)
