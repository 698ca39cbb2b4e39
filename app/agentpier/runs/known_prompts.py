"""Bounds a prompt's tokens by what a provider counted for an earlier one much like it.

An agent sends its whole conversation again on each turn. A prompt has no more tokens than an
earlier one had, plus a token for each byte that the earlier one did not hold.
"""

import heapq
from array import array
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import repeat

from msgspec.structs import replace

from agentpier.core.messages import Block, Image, Opaque, Reasoning, ToolResult
from agentpier.core.request import Request
from agentpier.formats.codec import encode
from agentpier.runs.cost_bound import TOKENS_FOR_TOOL_USE, TOKENS_PER_IMAGE

_SLICE_BYTES = 4096
_PIECES_KEPT = 4000
_PROMPTS_KEPT = 32
_CUTS_PROMPT = ("context_management", "truncation")
"""Fields with which a provider leaves part of a prompt out of its count."""


class Fingerprint:
    """A prompt as pieces: the hash of each, and the most tokens that it can have."""

    def __init__(self, model: str, request: Request) -> None:
        extras = request.options | (request.native.fields if request.native else {})
        cuts = [extras.get(name) for name in _CUTS_PROMPT]
        self.counter = hash(encode((model, request.params.get("reasoning_effort"), cuts)))
        """Counts are comparable only where this is the same."""
        self.pieces: dict[int, int] = {}
        self.tokens = 0
        repeats: Counter[int] = Counter()
        for digest, tokens in _pieces(request):
            self.tokens += tokens
            if digest is not None:
                repeats[digest] += 1
                self.pieces[hash((digest, repeats[digest]))] = tokens


class KnownPrompts:
    """The latest prompts of one key: only hashes, and about a megabyte at most."""

    def __init__(self) -> None:
        self._counted: deque[tuple[int, array[int], int]] = deque(maxlen=_PROMPTS_KEPT)

    def learn(self, prompt: Fingerprint, tokens: int) -> None:
        largest = heapq.nlargest(_PIECES_KEPT, prompt.pieces, key=prompt.pieces.__getitem__)
        self._counted.append((prompt.counter, array("q", largest), tokens))

    def bound(self, prompt: Fingerprint) -> tuple[int, int] | None:
        """The most tokens that the prompt can have, and how many of those are only bytes."""
        bounds = []
        for counter, pieces, tokens in self._counted:
            if counter == prompt.counter:
                new = prompt.tokens - sum(map(prompt.pieces.get, pieces, repeat(0)))
                bounds.append((tokens + new + TOKENS_FOR_TOOL_USE, new))
        return min(bounds, default=None)


def _pieces(request: Request) -> Iterator[tuple[int | None, int]]:
    """Cache markers move from turn to turn and are no tokens, so they are left out."""
    yield from _slices((request.response_format, request.native, request.options))
    for tool in request.tools:
        # A deferred tool enters the count only once a later turn has found it.
        is_deferred = tool.native and tool.native.fields.get("defer_loading")
        for digest, tokens in _slices(replace(tool, cache=None)):
            yield None if is_deferred else digest, tokens
    roles = [message.role for message in request.messages]
    last_asked = max((n for n, role in enumerate(roles) if role == "user"), default=0)
    for number, message in enumerate(request.messages):
        yield from _slices(replace(message, content=[]))
        yield from _block_pieces(message.content, is_current=number > last_asked)


def _block_pieces(blocks: Sequence[Block], *, is_current: bool) -> Iterator[tuple[int, int]]:
    for block in blocks:
        if type(block) is Image:
            yield hash((block.url, block.detail)), TOKENS_PER_IMAGE
        elif type(block) is ToolResult:
            yield from _slices(replace(block, cache=None, content=[]))
            yield from _block_pieces(block.content, is_current=is_current)
        else:
            # Providers may count reasoning only since the user last spoke.
            place = is_current and isinstance(block, Reasoning | Opaque)
            yield from _slices(replace(block, cache=None), place)


def _slices(value: object, digest: int = 0) -> Iterator[tuple[int, int]]:
    """Each hash covers the slices before it, so a long text matches up to where it changed."""
    encoded = encode(value)
    for start in range(0, len(encoded), _SLICE_BYTES):
        piece = encoded[start : start + _SLICE_BYTES]
        digest = hash((digest, piece))
        yield digest, len(piece)
