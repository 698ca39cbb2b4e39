"""The vectors that let a search go by meaning. Each text is embedded once."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from agentpier.core.errors import AgentpierError, UpstreamError
from agentpier.core.per_loop import per_loop
from agentpier.core.threads import in_thread_if
from agentpier.tools.search.catalog import Catalog

if TYPE_CHECKING:
    from agentpier.tools.search.index import Floats

log = logging.getLogger(__name__)

QUERY_SECONDS = 10.0
PAUSE_SECONDS = 30.0
"""How long a model that did not answer is left alone, so that not every search waits for it."""

_BATCH = 64
_MAX_BYTES = 32 << 20


class VectorCache:
    """Outlives reloads. When it is full, the oldest vectors go."""

    def __init__(self) -> None:
        self.paused_until: dict[Hashable, float] = {}
        self._vectors: dict[Hashable, bytes] = {}
        self._bytes = 0

    def get(self, key: Hashable) -> bytes | None:
        return self._vectors.get(key)

    def put(self, key: Hashable, vector: bytes) -> None:
        self._bytes += len(vector) - len(self._vectors.pop(key, b""))
        self._vectors[key] = vector
        while self._bytes > _MAX_BYTES:
            self._bytes -= len(self._vectors.pop(next(iter(self._vectors))))


@dataclass(frozen=True)
class Meaning:
    """One run's use of an embedding model."""

    model: str
    identify: Callable[[], Awaitable[Hashable]]
    """Gives something that differs whenever the model's vectors might."""
    embed: Callable[[list[str]], Awaitable[list[bytes]]]
    cache: VectorCache
    key: str
    timeout: float

    async def vectors(self, catalog: Catalog, query: str) -> "tuple[Floats, bytes] | None":
        """Those of the catalog's passages and of the query, or None if they cannot be had."""
        try:
            model = await self.identify()
            if self.cache.paused_until.get(model, 0) > time.monotonic():
                return None
            async with asyncio.timeout(self.timeout):
                vector = await self._of_query(model, query)
                # Another model can appear under the same name, and its size often gives it away.
                return await self._of_passages((model, len(vector)), catalog, len(vector)), vector
        except (AgentpierError, TimeoutError) as error:
            why = error.code if isinstance(error, AgentpierError) else "it takes too long"
            log.warning("A tool search went by words alone: `%s` failed (%s).", self.model, why)
            return None

    async def _of_query(self, model: Hashable, query: str) -> bytes:
        """A key never gets another's query from the cache, since its speed would tell."""
        if (vector := self.cache.get(entry := (model, self.key, query))) is None:
            try:
                async with asyncio.timeout(min(QUERY_SECONDS, self.timeout / 2)):
                    [vector] = await self.embed([query])
            except TimeoutError:
                self.cache.paused_until[model] = time.monotonic() + PAUSE_SECONDS
                raise
            _check_sizes([vector], len(vector))
            self.cache.put(entry, vector)
        return vector

    async def _of_passages(self, model: Hashable, catalog: Catalog, size: int) -> "Floats":
        if model not in catalog.matrices:
            passages = (await catalog.index()).passages
            from agentpier.tools.search.index import matrix  # The index has loaded it.

            async with per_loop((self.cache, model), asyncio.Lock):
                if model not in catalog.matrices:
                    vectors = await self._of_texts(model, passages, size)
                    catalog.matrices[model] = await in_thread_if(True, matrix, vectors)
        return catalog.matrices[model]

    async def _of_texts(self, model: Hashable, texts: Sequence[str], size: int) -> list[bytes]:
        """Each batch is cached as it comes, so the next search goes on where this one stopped."""
        known = {text: vector for text in texts if (vector := self.cache.get((model, text)))}
        missing = [text for text in dict.fromkeys(texts) if text not in known]
        for start in range(0, len(missing), _BATCH):
            batch = missing[start : start + _BATCH]
            vectors = await self.embed(batch)
            _check_sizes(vectors, size)
            for text, vector in zip(batch, vectors, strict=True):
                self.cache.put((model, text), known.setdefault(text, vector))
        return [known[text] for text in texts]


def _check_sizes(vectors: Sequence[bytes], size: int) -> None:
    if not size or size % 4 or any(len(vector) != size for vector in vectors):
        raise UpstreamError("Its vectors are empty or uneven.", code="upstream_bad_response")
