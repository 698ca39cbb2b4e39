"""Completions on `/api/generate`, which unlike Ollama's `/v1/completions` takes a raw prompt."""

from agentpier.core.errors import Unsupported, UpstreamError
from agentpier.core.messages import Json
from agentpier.core.tasks import TaskRequest
from agentpier.formats.codec import present
from agentpier.formats.framing import Lines
from agentpier.formats.ollama.failures import ollama_error
from agentpier.formats.ollama.provider_request import SAMPLING, with_options
from agentpier.formats.tasks.own_completion import (
    CompletionEnd,
    OwnCompletionDecoder,
    single_prompt,
)

_UNDERSTOOD = {"prompt", "suffix", "stream", "stream_options", "n", "best_of", *SAMPLING}


def encode_request(request: TaskRequest, model: str) -> Json:
    fields = request.fields | request.params
    prompt, stop = single_prompt(request), fields.get("stop", [])
    if prompt is None:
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


class GenerateDecoder(OwnCompletionDecoder):
    framing = Lines

    def step(self, said: Json) -> tuple[str, CompletionEnd | None]:
        counts = said.get("prompt_eval_count", 0), said.get("eval_count", 0)
        end = CompletionEnd(said.get("done_reason") == "length", *counts)
        return said.get("response", ""), end if said.get("done") else None

    def failure(self, status: int, body: bytes) -> UpstreamError:
        error = ollama_error(self.model, status, body)
        if error.message.endswith("does not support insert"):
            error.message = "This model cannot fill a gap. Leave out `suffix`, or use a code model."
            error.code, error.param = "unsupported_feature", "suffix"
        return error
