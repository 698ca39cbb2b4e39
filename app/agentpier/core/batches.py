"""Splits a list into batches of a bounded size."""

import math
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def by_size(
    items: list[T], sizes: Iterable[int], max_bytes: int, max_items: float = math.inf
) -> Iterator[list[T]]:
    """The items in their order. One that is larger than `max_bytes` gets a batch to itself."""
    start = total = 0
    for index, size in enumerate(sizes):
        total += size
        if index > start and (total > max_bytes or index - start == max_items):
            yield items[start:index]
            start, total = index, size
    if items:
        yield items[start:]
