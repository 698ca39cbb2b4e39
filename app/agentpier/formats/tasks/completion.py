"""Continuing a text, or filling a gap in it, as editors' autocomplete asks."""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta

from agentpier.core.messages import Json
from agentpier.core.parts import Finish, Part, Payload, Usage
from agentpier.core.tasks import Extent, TaskRequest
from agentpier.formats.chat.quirks import Quirks
from agentpier.formats.codec import encode, set_fields
from agentpier.formats.framing import sse
from agentpier.formats.limits import MAX_CHOICES
from agentpier.formats.tasks.answer import DONE, EVENTS, TaskDecoder, choices_of
from agentpier.formats.tasks.task import Attached, ModelTask, TaskFields, likely_tokens, size_of

_TOKENS_AROUND_PROMPT = 64

Choices = Annotated[int, Meta(ge=1, le=MAX_CHOICES)]


class CompletionRequest(TaskFields, kw_only=True):
    prompt: str | Annotated[list[str | int | list[int]], Meta(min_length=1)]
    suffix: str | None = None
    max_tokens: Annotated[int, Meta(ge=0)] | None = None
    n: Choices | None = None
    best_of: Choices | None = None
    n_cmpl: Choices | None = None
    """llama.cpp's other name for `n`."""
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    seed: int | None = None
    stop: str | list[str] | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    stream: bool | None = None
    stream_options: Json | None = None


def _measure(asked: CompletionRequest, _: Attached) -> Extent:
    given = [asked.prompt] if isinstance(asked.prompt, str) else asked.prompt
    prompts = [each for each in given if not isinstance(each, int)]
    count = max(len(prompts), 1)
    ids = len(given) - len(prompts) + size_of(each for each in prompts if type(each) is list)
    text = size_of(each for each in prompts if type(each) is str) + size_of([asked.suffix]) * count
    return Extent(
        likely=Usage(ids + likely_tokens(text)),
        most=Usage(ids + text + count * _TOKENS_AROUND_PROMPT),
        answers=count * max(asked.n or 1, asked.best_of or 1, asked.n_cmpl or 1),
    )


def fit_to_vendor(body: Json, quirks: Quirks, dropped: set[str]) -> Json:
    if isinstance(body.get("stop"), str):  # llama.cpp ignores one that is not in a list.
        body["stop"] = [body["stop"]]
    options = body.pop("stream_options", {})
    # A stream reports its tokens only if it is asked to.
    if body.get("stream") and quirks.supports_stream_options:
        body["stream_options"] = options | {"include_usage": True}
    dropped |= body.keys() & quirks.refuses
    return {quirks.renames.get(k, k): v for k, v in set_fields(body, quirks.refuses).items()}


class CompletionDecoder(TaskDecoder):
    required = "choices"

    def __init__(self, request: TaskRequest) -> None:
        super().__init__(request)
        self._written = 0
        self._reasons: dict[str, object] = {}
        """By each choice's index, why it ended, or None while it goes on."""

    def note(self, answer: Json) -> None:
        for choice in choices_of(answer):
            # Mistral fills a gap in the shape of a chat.
            if type(said := choice.get("message") or choice.get("delta")) is dict:
                choice.setdefault("text", said.get("content") or "")
                answer["object"] = "text_completion"
            if text := choice.get("text"):
                self._written += likely_tokens(size_of([str(text)]))
            index = str(choice.get("index", 0))
            self._reasons[index] = choice.get("finish_reason") or self._reasons.get(index)
        if not self.usage.input_tokens:  # Until the provider has counted, this is our estimate.
            self.usage = Usage(0, self._written)
        super().note(answer)

    def shown(self, answer: Json, body: bytes) -> bytes:
        return encode(answer)

    def passed_on(self, event: Json) -> bytes:
        self.note(event)
        self.is_finished = bool(self._reasons) and all(self._reasons.values())
        return sse(event) if event.get("choices") or self._wants_usage else b""

    def as_stream(self, answer: Json) -> Iterable[bytes]:
        yield sse(set_fields(answer, ["usage"]))
        if self._wants_usage and answer.get("usage"):
            yield sse(answer | {"choices": []})

    def close(self, parts: list[Part]) -> None:
        super().close(parts)
        if self._reasons.get("0") == "length":
            parts.append(Finish("length"))
        if self.request.stream:
            parts.append(Payload(DONE, EVENTS, is_last=True))

    @property
    def _wants_usage(self) -> bool:
        return bool(self.request.fields.get("stream_options", {}).get("include_usage"))


COMPLETION = ModelTask(
    name="text_completion",
    path="/completions",
    summary="Continue a text, or fill the gap between `prompt` and `suffix`.",
    shape=CompletionRequest,
    measure=_measure,
    decoder=CompletionDecoder,
)
