"""The request and the answer of `/api/embed`."""

import msgspec

from agentpier.core.errors import InvalidRequest, Unsupported
from agentpier.core.messages import Json
from agentpier.core.parts import Embeddings
from agentpier.core.request import EmbeddingRequest
from agentpier.formats.codec import present, read_upstream
from agentpier.formats.embeddings import pack, report_unsent
from agentpier.formats.ollama.provider_request import with_options


class _Answer(msgspec.Struct):
    embeddings: list[msgspec.Raw]
    prompt_eval_count: int | None = None


_ANSWER = msgspec.json.Decoder(_Answer)
_VECTOR = msgspec.json.Decoder(list[float])


def encode_request(request: EmbeddingRequest, model: str) -> Json:
    if not isinstance(request.inputs[0], str):
        raise Unsupported(
            "Ollama embeds text, not token ids. In LangChain, set "
            "`check_embedding_ctx_length=False`.",
            param="input",
        )
    if not all(request.inputs):  # Ollama would answer 500.
        raise InvalidRequest("An empty text cannot be embedded.", param="input")
    report_unsent(request)
    body = present(model=model, input=request.inputs, dimensions=request.dimensions, truncate=False)
    return with_options(body, request.options)


def decode_answer(body: bytes, dimensions: int | None) -> Embeddings:
    answer = read_upstream(body, _ANSWER, is_vectors=True)
    vectors = [pack(read_upstream(bytes(raw), _VECTOR)) for raw in answer.embeddings]
    # Asked for more than the model has, Ollama gives what it has.
    if dimensions and vectors and (most := len(vectors[0]) // 4) < dimensions:
        raise InvalidRequest(f"This model has only {most} dimensions.", param="dimensions")
    return Embeddings(vectors, answer.prompt_eval_count)
