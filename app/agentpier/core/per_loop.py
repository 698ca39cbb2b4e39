"""Locks and the like that are found by name, and so need no owner and no cleaning up."""

import asyncio
from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

_objects: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()


def per_loop(name: Hashable, make: Callable[[], T]) -> T:
    """This event loop's one object of that name, which lasts while anyone holds it."""
    key = (id(asyncio.get_running_loop()), name)
    found: T | None = _objects.get(key)
    if found is None:
        found = _objects[key] = make()
    return found
