"""A scripted model with a real window, which reads page after page from a tool, on any wire."""

import json
import re
from collections import deque
from dataclasses import replace

from tests.support.upstream import Call, Failure, Reply
from tests.support.wires import WIRES, config_for

SUMMARY = "Pages have been read, and none held the answer."
TOOLS = '''
from agentpier import tool


@tool
def page(number: int, tokens: int) -> str:
    """Read a page."""
    return f"Page {number}. " + "word " * (tokens * 4 // 5) + f"End of page {number}."
'''

_OVERFLOW = {
    "anthropic": "prompt is too long: {tokens} tokens > {window} maximum",
    "google": "The input token count ({tokens}) exceeds the maximum number of tokens allowed "
    "({window}).",
    "ollama": "the input length exceeds the context length",
    "openai": "This model's maximum context length is {window} tokens. However, your messages "
    "resulted in {tokens} tokens.",
    "openai-responses": "Your input exceeds the context window of this model.",
}


def page(number, tokens):
    return Call("page", {"number": number, "tokens": tokens})


def ids_in(body):
    """The ids that a prompt's notes give, in order."""
    return re.findall(r'read_result\(id=\\"(\w+)', json.dumps(body))


class Reader:
    """Takes the next of `replies` on each turn: a `Reply`, or a function from the body to one."""

    def __init__(self, fake, wire="openai", window=32_000, bytes_per_token=4):
        self.fake, self.wire, self.window = fake, wire, window
        self.replies = deque()
        self.summary = Reply(SUMMARY)
        self.turns, self.summaries, self.overflows = [], [], []
        """The bodies of the requests of each kind."""
        self.tokens = 0
        self._bytes_per_token = bytes_per_token
        fake.default = self._answer
        if wire == "ollama":
            fake.context_length = window

    def read(self, pages, tokens, first=0, **fields):
        numbers = range(first, first + pages)
        self.replies += [Reply(calls=[page(number, tokens)], **fields) for number in numbers]

    async def gateway(self, start, *, knows_window=True, extra=None, env=None, **profile):
        profile = {"tools": ["kit.*"], "max_turns": 1000} | profile
        config = config_for(self.wire, self.fake, **profile) | {"python_tools": ["kit.py"]}
        if knows_window:
            model = profile.get("model", WIRES[self.wire][1])
            config["capabilities"] = {model: {"max_input_tokens": self.window}}
        return await start(config | (extra or {}), env, {"kit.py": TOOLS})

    @property
    def prompt(self):
        return json.dumps(self.turns[-1])

    def _answer(self, body):
        prompt = json.dumps(body)
        tokens = len(prompt) // self._bytes_per_token
        if tokens > self.window:
            self.overflows.append(body)
            return Failure(400, _OVERFLOW[self.wire].format(tokens=tokens, window=self.window))
        if "Write only the summary" in prompt:
            self.summaries.append(body)
            reply = self.summary
        else:
            self.turns.append(body)
            reply = self.replies.popleft() if self.replies else Reply("Done.")
            reply = reply(body) if callable(reply) else reply
        if not isinstance(reply, Reply):
            return reply
        self.tokens += tokens
        reasoning = "" if self.wire == "openai" else reply.reasoning  # OpenAI shows none there.
        return replace(reply, input_tokens=tokens, reasoning=reasoning)
