"""Reads a completion from a server's own API, and passes it on in OpenAI's shape."""

import secrets
import time
from abc import abstractmethod

from msgspec import Struct

from agentpier.core.messages import Json
from agentpier.core.parts import Part
from agentpier.core.tasks import TaskRequest
from agentpier.formats.codec import encode
from agentpier.formats.tasks.completion import CompletionDecoder


class CompletionEnd(Struct):
    is_cut: bool
    prompt_tokens: int
    completion_tokens: int


class OwnCompletionDecoder(CompletionDecoder):
    def __init__(self, request: TaskRequest, model: str) -> None:
        super().__init__(request)
        self.model = model
        self._head = {
            "id": f"cmpl-{secrets.token_hex(12)}",
            "object": "text_completion",
            "created": int(time.time()),
            "model": model,
        }

    @abstractmethod
    def step(self, said: Json) -> tuple[str, CompletionEnd | None]:
        """The text of a frame or of a whole answer, and how it ended if it is the last."""

    def frame(self, data: bytes, parts: list[Part]) -> None:
        if not data.strip():
            return
        text, end = self.step(self.read(data))
        choice = {"index": 0, "text": text, "logprobs": None, "finish_reason": None}
        answer = self._head | {"choices": [choice]}
        if end is None:
            super().frame(encode(answer), parts)
            return
        choice["finish_reason"] = "length" if end.is_cut else "stop"
        usage = {"prompt_tokens": end.prompt_tokens, "completion_tokens": end.completion_tokens}
        usage["total_tokens"] = sum(usage.values())
        super().whole(encode(answer | {"usage": usage}), parts)
        self.done = True

    def whole(self, body: bytes, parts: list[Part], /) -> None:
        self.frame(body, parts)


def single_prompt(request: TaskRequest) -> str | None:
    """These APIs complete one text at a time."""
    prompt = request.fields["prompt"]
    prompt = prompt[0] if type(prompt) is list and len(prompt) == 1 else prompt
    return prompt if isinstance(prompt, str) else None
