"""Gemini's `batchEmbedContents`."""

import math

import msgspec
from msgspec import Struct

from agentpier.core.errors import Unsupported
from agentpier.core.messages import Json, fields_of
from agentpier.core.parts import Embeddings
from agentpier.core.request import EmbeddingRequest
from agentpier.formats.codec import present, read_upstream
from agentpier.formats.embeddings import pack, report_unsent
from agentpier.formats.gemini import FORMAT
from agentpier.formats.gemini.provider_request import camel_case

_BATCH = 100
"""The most that Google takes at once."""


class _Vector(Struct):
    values: list[float]


class _Usage(Struct, rename="camel"):
    prompt_token_count: int = 0


class _Answer(Struct, rename="camel"):
    embeddings: list[_Vector]
    usage_metadata: _Usage | None = None


_ANSWER = msgspec.json.Decoder(_Answer)


def encode_batches(request: EmbeddingRequest, model: str) -> list[Json]:
    if not isinstance(request.inputs[0], str):
        raise Unsupported(
            "Gemini embeds text, not OpenAI's token ids. In LangChain, set "
            "`check_embedding_ctx_length=False`.",
            param="input",
        )
    report_unsent(request)
    shared = camel_case(request.options)
    shared |= present(model=f"models/{model}", outputDimensionality=request.dimensions)
    items = [shared | {"content": {"parts": [{"text": text}]}} for text in request.inputs]
    for item, own in zip(
        items, fields_of(request.native, FORMAT).get("requests", ()), strict=False
    ):
        item |= own
    return [{"requests": items[start : start + _BATCH]} for start in range(0, len(items), _BATCH)]


def decode_batch(body: bytes, *, is_shortened: bool) -> Embeddings:
    answer = read_upstream(body, _ANSWER)
    vectors = [pack(_unit(v.values) if is_shortened else v.values) for v in answer.embeddings]
    return Embeddings(vectors, (answer.usage_metadata or _Usage()).prompt_token_count)


def _unit(vector: list[float]) -> list[float]:
    """OpenAI's clients count on length 1, which a vector that Google shortened may not have."""
    length = math.hypot(*vector) or 1.0
    return [value / length for value in vector]
