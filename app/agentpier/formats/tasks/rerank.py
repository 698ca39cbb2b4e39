"""Ordering documents by their relevance. One answer suits Cohere's clients and vLLM's."""

import math
import secrets
from contextlib import suppress
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from agentpier.core.messages import Json
from agentpier.core.parts import Usage
from agentpier.core.tasks import Extent
from agentpier.formats.codec import encode, present, set_fields, unreadable
from agentpier.formats.tasks.answer import TaskDecoder
from agentpier.formats.tasks.task import (
    Attached,
    ModelTask,
    TaskFields,
    Words,
    likely_tokens,
    size_of,
)

# Cohere counts a search for each 100 documents, and a document for each 500 tokens of a pair.
_SEARCH_DOCUMENTS, _DOCUMENT_TOKENS = 100, 500
_TOKENS_AROUND_PAIR = 128  # Some rerankers put each pair into a prompt.


class RerankRequest(TaskFields, kw_only=True):
    query: Words
    documents: Annotated[list[str | Json], Meta(min_length=1, max_length=10_000)]
    top_n: Annotated[int, Meta(ge=0)] | None = None
    """Zero, as in vLLM, means all."""
    return_documents: bool | None = None
    rank_fields: list[str] | None = None


class _Result(Struct):
    index: int
    relevance_score: float | None = None
    score: float = 0
    """Some servers' name for the same."""
    document: str | Json | None = None


def _text_of(document: str | Json, rank_fields: list[str] | None) -> str | Json:
    """Only Cohere's first API takes objects of text. Others, such as images, stay as they are."""
    if isinstance(document, str):
        return document
    if rank_fields and rank_fields != ["text"]:
        return "\n".join(f"{name}: {document[name]}" for name in rank_fields if name in document)
    return text if isinstance(text := document.get("text"), str) else document


def _prepare(fields: Json) -> Json:
    documents = [_text_of(each, fields.get("rank_fields")) for each in fields["documents"]]
    top_n = min(fields.get("top_n") or 0, len(documents)) or None
    return set_fields(
        fields | {"documents": documents, "top_n": top_n}, ["rank_fields", "return_documents"]
    )


def _measure(asked: RerankRequest, _: Attached) -> Extent:
    def usage(pairs: list[int], around: int) -> Usage:
        documents = sum(math.ceil(tokens / _DOCUMENT_TOKENS) for tokens in pairs)
        searches = math.ceil(documents / _SEARCH_DOCUMENTS)
        return Usage(sum(pairs) + len(pairs) * around, units={"searches": searches})

    query = size_of([asked.query])
    texts = (each if isinstance(each, str) else encode(each) for each in asked.documents)
    sizes = [query + size_of([text]) for text in texts]
    likely, most = usage([*map(likely_tokens, sizes)], 0), usage(sizes, _TOKENS_AROUND_PAIR)
    return Extent(likely, most, exact=frozenset({"searches"} if likely.units == most.units else ()))


class RerankDecoder(TaskDecoder):
    def note(self, answer: Json) -> None:
        super().note(answer)
        with suppress(KeyError, TypeError, AttributeError):
            billed = answer["meta"]["billed_units"]
            super().note({"usage": billed})
            self.count("searches", billed.get("search_units"))

    def shown(self, answer: Json, body: bytes) -> bytes:
        asked = self.request.fields
        try:
            results = msgspec.convert(answer.get("results", answer.get("data")), list[_Result])
        except msgspec.ValidationError as error:
            raise unreadable(f"Its `results` are not a ranking: {error}") from None
        if not all(0 <= result.index < len(asked["documents"]) for result in results):
            raise unreadable("It ranks a document that was not sent")
        ranked = sorted(map(self._result, results), key=lambda each: -each["relevance_score"])
        usage = self.usage
        units = usage.units or self.request.extent.likely.units or {}
        ours = {
            "id": f"rerank-{secrets.token_hex(12)}",
            "model": self.request.model,
            "usage": {"total_tokens": usage.total_tokens},
            "meta": {"billed_units": {"search_units": units["searches"]}},
        }
        theirs = set_fields(answer, ["data"])
        return encode(ours | theirs | {"results": ranked[: asked.get("top_n") or None]})

    def _result(self, result: _Result) -> Json:
        """Unless the client says whether it wants the documents back, the provider decides."""
        asked, document = self.request.fields, result.document
        if (is_wanted := asked.get("return_documents")) is not None:
            document = asked["documents"][result.index] if is_wanted else None
        return present(
            index=result.index,
            relevance_score=result.score
            if result.relevance_score is None
            else result.relevance_score,
            document={"text": document} if isinstance(document, str) else document,
        )


RERANK = ModelTask(
    name="rerank",
    path="/rerank",
    summary="Order documents by their relevance to a query.",
    shape=RerankRequest,
    measure=_measure,
    decoder=RerankDecoder,
    prepare=_prepare,
)
