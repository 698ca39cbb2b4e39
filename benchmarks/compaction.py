"""Tokens sent for one job with and without compaction: `python -m benchmarks.compaction`.

The model is a script, so this measures tokens, and says nothing about the quality of answers.
"""

import argparse
import asyncio
import contextlib
import re
from itertools import takewhile
from tempfile import TemporaryDirectory

from agentpier import create_runner
from agentpier.core.errors import ContextOverflow
from agentpier.core.messages import Message
from agentpier.core.models import ModelCall, ModelInfo, estimate_prompt, estimate_tokens
from agentpier.core.parts import CallDelta, CallStart, Finish, Part, TextDelta, Usage, Write
from agentpier.core.request import Request
from benchmarks.work import prose

WINDOWS = (32_000, 64_000, 128_000, 200_000)
_ENDLESS = 10**9


class Reader:
    """Asks for one page after another, and writes summaries as long as it is allowed to."""

    provider = "script"
    retries = 0

    def __init__(self, window: int, turns: int) -> None:
        self.info = ModelInfo("reader", {"max_input_tokens": window})
        self.sent = self.uncached = self.summaries = 0
        self._window = window
        self._pages = iter(range(turns))
        self._last = Request(messages=[])

    async def complete(self, call: ModelCall, write: Write) -> None:
        request = call.request
        if (tokens := estimate_prompt(request)) > self._window:
            raise ContextOverflow("The prompt is too long.", tokens, self._window)
        self.sent += tokens
        self.uncached += tokens - self._cached(request)
        await write([*self._answer(request), Usage(tokens)])

    def _answer(self, request: Request) -> list[Part]:
        if words := re.search(r"at most (\d+) words", request.messages[-1].text):
            self.summaries += 1
            return [TextDelta(prose(int(words[1]) * 6)), Finish("stop")]
        self._last = request
        if (number := next(self._pages, None)) is None:
            return [TextDelta("Done."), Finish("stop")]
        asking = CallStart(0, f"call_{number}", "page"), CallDelta(0, f'{{"number": {number}}}')
        return [TextDelta(prose(200)), *asking, Finish("tool_calls")]

    def _cached(self, request: Request) -> int:
        """What an ideal prefix cache holds from the turn before."""
        if request.tools != self._last.tools:
            return 0
        pairs = zip(request.messages, self._last.messages, strict=False)
        same: list[Message] = [new for new, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
        return estimate_tokens(same)


async def measure(window: int, turns: int, result_tokens: int) -> tuple[Reader, int]:
    """The model after the job, and the number of compactions."""
    text = prose(result_tokens * 4)

    async def page(number: int) -> str:
        """Read one page."""
        return f"Page {number}. {text}"

    reader, events = Reader(window, turns), list[str]()
    with TemporaryDirectory() as folder, contextlib.chdir(folder):
        async with create_runner(model=reader).runner as agent:
            agent.add_tools(page)
            result = await agent.run(
                "Read all the pages.",
                max_turns=turns + 1,
                compaction="off" if window == _ENDLESS else "auto",
                on_event=lambda event: events.append(event.type),
            )
    assert result.text.endswith("Done.")
    return reader, events.count("agent.context.compacted")


async def main(turns: int, result_tokens: int) -> None:
    print("| Window | Tokens sent | Fewer by | Not from a prefix cache | Compactions | Summaries |")
    print("|---|---|---|---|---|---|")
    whole = 0
    for window in (_ENDLESS, *WINDOWS):
        reader, compactions = await measure(window, turns, result_tokens)
        whole = whole or reader.sent
        name = "Endless, no compaction" if window == _ENDLESS else f"{window:,}"
        figures = f"{reader.sent:,} | {1 - reader.sent / whole:.1%} | {reader.uncached:,}"
        print(f"| {name} | {figures} | {compactions} | {reader.summaries} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=100)
    parser.add_argument("--result-tokens", type=int, default=5000)
    given = parser.parse_args()
    asyncio.run(main(given.turns, given.result_tokens))
