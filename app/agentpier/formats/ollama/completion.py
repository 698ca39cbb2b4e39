"""Completions on `/api/generate`, which unlike Ollama's `/v1/completions` takes a raw prompt."""

import secrets
import time

from agentpier.core.errors import Unsupported, UpstreamError
from agentpier.core.messages import Json
from agentpier.core.parts import Part
from agentpier.core.tasks import TaskRequest
from agentpier.formats.codec import encode, present
from agentpier.formats.framing import Lines
from agentpier.formats.ollama.failures import ollama_error
from agentpier.formats.ollama.provider_request import SAMPLING, with_options
from agentpier.formats.tasks.completion import CompletionDecoder

_UNDERSTOOD = {"prompt", "suffix", "stream", "stream_options", "n", "best_of", *SAMPLING}


def encode_request(request: TaskRequest, model: str) -> Json:
    fields = request.fields | request.params
    prompt, stop = fields["prompt"], fields.get("stop", [])
    prompt = prompt[0] if type(prompt) is list and len(prompt) == 1 else prompt
    if not isinstance(prompt, str):
        raise Unsupported("Ollama completes one text at a time, and no tokens.", param="prompt")
    if request.extent.answers > 1:
        raise Unsupported("Ollama gives one choice at a time: leave out `n`.", param="n")
    request.dropped.update(name for name in fields.keys() - _UNDERSTOOD if fields[name])
    fields["stop"] = [each for each in ([stop] if isinstance(stop, str) else stop) if each]
    suffix = fields.get("suffix") or None
    body = present(
        model=model,
        prompt=prompt or " ",  # An empty prompt would only load the model.
        suffix=suffix,
        raw=not suffix,  # The model's template marks the gap, or else would make a chat of it.
        options={
            name: fields[ours] for ours, name in SAMPLING.items() if fields.get(ours, []) != []
        },
        stream=request.stream,
        truncate=False,
        shift=False,
    )
    return with_options(body, request.options)


class GenerateDecoder(CompletionDecoder):
    framing = Lines

    def __init__(self, request: TaskRequest, model: str) -> None:
        super().__init__(request)
        self._head = {
            "id": f"cmpl-{secrets.token_hex(12)}",
            "object": "text_completion",
            "created": int(time.time()),
            "model": model,
        }

    def failure(self, status: int, body: bytes) -> UpstreamError:
        error = ollama_error(str(self._head["model"]), status, body)
        if error.message.endswith("does not support insert"):
            error.message = "This model cannot fill a gap. Leave out `suffix`, or use a code model."
            error.code, error.param = "unsupported_feature", "suffix"
        return error

    def whole(self, body: bytes, parts: list[Part], /) -> None:
        super().whole(encode(self._completion(self.read(body))), parts)

    def frame(self, data: bytes, parts: list[Part]) -> None:
        if not data.strip():
            return
        if (line := self.read(data)).get("done"):
            super().whole(encode(self._completion(line)), parts)
            self.done = True
        else:
            super().frame(encode(self._completion(line)), parts)

    def _completion(self, line: Json) -> Json:
        reason = usage = None
        if line.get("done"):
            reason = "length" if line.get("done_reason") == "length" else "stop"
            read, written = line.get("prompt_eval_count", 0), line.get("eval_count", 0)
            usage = {"prompt_tokens": read, "completion_tokens": written}
            usage["total_tokens"] = read + written
        text = line.get("response", "")
        choice = {"index": 0, "text": text, "logprobs": None, "finish_reason": reason}
        return self._head | present(choices=[choice], usage=usage)
