"""Who gives way when a store or a queue is full: the key that holds most, with what it needs least.

A share is all that one key holds of one kind. Within a share, the oldest goes first.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Literal

from agentpier.core.errors import StateUnavailable

Kind = Literal["refusal", "response", "run", "value", "durable", "names", "mark"]
Share = tuple[str, Kind]

_WEIGHTS: dict[Kind, float] = {
    "refusal": 128,
    "response": 32,
    "run": 16,
    "value": 2,
    "durable": 1,
    "names": 1,  # The models and users by which usage is broken down. Their sums always stay.
    "mark": 1 / 16,
}
"""A key loses the kind whose bytes weigh most. A strict order would not do: once old runs had
filled the store, each new response would be dropped as it arrived."""

_MARK_BYTES = 512
_STEPS = 32


def kind_of(key: str, value: bytes, is_durable: bool) -> Kind:
    if key.startswith(("response:", "ticket:", "refused:")):
        return "response"
    if key.startswith(("started:", "round:")) or (is_durable and len(value) <= _MARK_BYTES):
        return "mark"
    return "durable" if is_durable else "value"


def check_fits(value: bytes, limit: int) -> None:
    if len(value) > limit:
        raise StateUnavailable(
            f"The store takes at most {limit} bytes at once, and this needs {len(value)}. "
            "Raise `history.max_size_mb`, and Valkey's `maxmemory` if that is set."
        )


def cuts(held: Mapping[Share, int], excess: int) -> Counter[Share]:
    """How many bytes each share must give up, so that `excess` are freed in all."""
    owners: dict[str, dict[Kind, int]] = {}
    totals: Counter[str] = Counter()
    for (owner, kind), size in held.items():
        if size > 0:
            owners.setdefault(owner, {})[kind] = size
            totals[owner] += size
    taken: Counter[Share] = Counter()
    excess = min(excess, totals.total())
    step = excess // _STEPS + 1
    while excess > 0:
        owner = max(totals, key=totals.__getitem__)
        kinds = owners[owner]
        _, kind = max((size * _WEIGHTS[kind], kind) for kind, size in kinds.items())
        cut = min(step, kinds[kind], excess)
        taken[owner, kind] += cut
        kinds[kind] -= cut
        totals[owner] -= cut
        excess -= cut
    return taken


def surplus(queue: Mapping[str, tuple[Share, int]]) -> Iterator[str]:
    """The tenth of a full queue that must go. Each item has its share and size, oldest first."""
    held: Counter[Share] = Counter()
    for share, size in queue.values():
        held[share] += size
    due = cuts(held, held.total() // 10 + 1)
    for name, (share, size) in queue.items():
        if due[share] > 0:
            due[share] -= size
            yield name
