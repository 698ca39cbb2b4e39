"""OpenAI's embeddings format, from clients and to upstreams."""

import base64
import struct
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct

from agentpier.core.errors import InvalidRequest, UpstreamError
from agentpier.core.messages import Json, Native, fields_of
from agentpier.core.parts import Embeddings
from agentpier.core.request import EmbeddingRequest
from agentpier.formats.chat.quirks import Quirks
from agentpier.formats.codec import encode, present, read_upstream, set_fields, validate
from agentpier.formats.options import forwarded, with_defaults

FORMAT = "embeddings"
_MAX_INPUTS = 2048


class EmbeddingsRequest(Struct):
    model: Annotated[str, Meta(min_length=1, max_length=256)]
    input: str | Annotated[list[str | int | list[int]], Meta(min_length=1)]
    encoding_format: Literal["float", "base64"] | None = None
    dimensions: Annotated[int, Meta(ge=1)] | None = None
    user: Annotated[str, Meta(max_length=512)] | None = None


class _Item(Struct):
    embedding: bytes | list[float]
    index: int = 0


class _Usage(Struct):
    prompt_tokens: int | None = None
    total_tokens: int | None = None


class _Answer(Struct):
    data: list[Raw]
    """Vectors are read and written one at a time: a single call would hold the GIL for all."""
    usage: _Usage | None = None


_ANSWER = msgspec.json.Decoder(_Answer)
_ITEM = msgspec.json.Decoder(_Item)


def pack(vector: Sequence[float]) -> bytes:
    try:
        return struct.pack(f"<{len(vector)}f", *vector)
    except OverflowError as error:
        raise UpstreamError("A vector is out of range.", code="upstream_bad_response") from error


def unpack(packed: bytes) -> tuple[float, ...]:
    return struct.unpack_from(f"<{len(packed) // 4}f", packed)


def decode_request(body: Json) -> tuple[EmbeddingRequest, bool]:
    """The request, and whether the client wants base64."""
    asked = validate(body, EmbeddingsRequest)
    inputs: list[Any] = [asked.input] if isinstance(asked.input, str) else asked.input
    if len(set(map(type, inputs))) > 1:
        raise InvalidRequest("`input` must hold only texts or only token lists.", param="input")
    if isinstance(inputs[0], int):
        inputs = [inputs]
    if len(inputs) > _MAX_INPUTS:
        raise InvalidRequest(f"`input` holds more than {_MAX_INPUTS} items.", param="input")
    unknown = set_fields(body, asked.__struct_fields__)
    request = EmbeddingRequest(
        model=asked.model,
        inputs=inputs,
        dimensions=asked.dimensions,
        user=asked.user,
        native=Native(FORMAT, unknown) if unknown else None,
    )
    return request, asked.encoding_format == "base64"


def encode_answer(embeddings: Embeddings, model: str, *, as_base64: bool) -> Iterator[bytes]:
    """A vector at a time, since as JSON they take five times the memory."""
    yield b'{"object":"list","data":['
    for index, vector in enumerate(embeddings.vectors):
        item = {"object": "embedding", "index": index, "embedding": _vector(vector, as_base64)}
        yield b"," + encode(item) if index else encode(item)
    tokens = embeddings.input_tokens or 0
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    yield b'],"model":%b,"usage":%b}' % (encode(model), encode(usage))


def _own_fields(request: EmbeddingRequest) -> Json:
    """Gemini's route reports its fields itself, as each of its texts has its own."""
    return fields_of(request.native, FORMAT)


def report_unsent(request: EmbeddingRequest, *, sends_user: bool = False) -> None:
    """For a wire that has no place for the further fields of OpenAI's format."""
    request.dropped.update(_own_fields(request))
    if request.user and not sends_user:
        request.dropped.add("user")


def encode_request(request: EmbeddingRequest, model: str, quirks: Quirks) -> Json:
    fields = present(
        model=model, input=request.inputs, dimensions=request.dimensions, user=request.user
    )
    extras = forwarded(request.native, FORMAT, request.dropped) if _own_fields(request) else {}
    unknown = set() if quirks.own_fields is None else extras.keys() - quirks.own_fields
    kept = set_fields(extras | fields, quirks.refuses | unknown)
    request.dropped.update((extras | fields).keys() - kept.keys())
    return with_defaults({quirks.renames.get(k, k): v for k, v in kept.items()}, request.options)


def decode_answer(body: bytes) -> Embeddings:
    answer = read_upstream(body, _ANSWER, is_vectors=True)
    items = (read_upstream(bytes(raw), _ITEM) for raw in answer.data)
    placed = [(i.index, v if isinstance(v := i.embedding, bytes) else pack(v)) for i in items]
    vectors = [vector for _, vector in sorted(placed, key=lambda pair: pair[0])]
    usage = answer.usage or _Usage()
    return Embeddings(vectors, usage.prompt_tokens or usage.total_tokens)


def _vector(packed: bytes, as_base64: bool) -> str | tuple[float, ...]:
    return base64.b64encode(packed).decode() if as_base64 else unpack(packed)
