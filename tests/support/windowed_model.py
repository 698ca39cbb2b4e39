"""A scripted model whose context window fills up, for the tests of coding agents."""

import json
from collections import deque
from dataclasses import replace

from tests.support.upstream import Failure, Raw, Reply

WINDOW = 64_000
SUMMARY = "<summary>The greeting was corrected, and a long story was told.</summary>"


def _overflow(api, tokens):
    """Each provider's own words for it."""
    if api == "messages":
        return Failure(400, f"prompt is too long: {tokens} tokens > {WINDOW} maximum")
    if api == "gemini":
        allowed = f"the maximum number of tokens allowed ({WINDOW})"
        return Failure(400, f"The input token count ({tokens}) exceeds {allowed}.")
    message = "Your input exceeds the context window of this model."
    error = {"message": message, "type": "invalid_request_error", "code": "context_length_exceeded"}
    return Raw({"error": error}, 400)


class Model:
    """A model behind a strict fake. It counts a token for four bytes, and has a real window.

    It writes summaries and titles when it is asked to, and otherwise takes the next of `replies`:
    a `Reply`, or a function from the prompt's tokens to one.
    """

    def __init__(self, fake, api, asks_for_summary):
        self.fake = fake
        self.replies = deque()
        self.events = []
        """`reply`, `summary` or `overflow`, for each request but those for a title."""
        self._api = api
        self._asks_for_summary = asks_for_summary
        fake.default = self._answer

    @property
    def last_prompt(self):
        return json.dumps(self.fake.last)

    def _answer(self, body):
        prompt = json.dumps(body)
        tokens = len(prompt) // 4
        if "You are a title generator" in prompt:
            return Reply("A greeting")
        if tokens > WINDOW:
            self.events.append("overflow")
            return _overflow(self._api, tokens)
        if self._asks_for_summary in prompt or "Critically evaluate the <state_snapshot>" in prompt:
            self.events.append("summary")
            reply = Reply(SUMMARY)
        elif self.replies:
            self.events.append("reply")
            reply = self.replies.popleft()
            reply = reply(tokens) if callable(reply) else reply
        else:
            return None
        return replace(reply, input_tokens=tokens, output_tokens=5 + len(reply.text) // 4)
