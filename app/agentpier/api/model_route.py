"""A route that calls a model.

FastAPI's routing and dependencies would add a fifth to such a request's CPU, so the access check
hands it straight to its handler.
"""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from agentpier.api.call import Call


class ModelRoute(NamedTuple):
    """Always a POST. The handler's docstring and the body's msgspec type document it in `/docs`."""

    path: str
    handler: Callable[[Call], Awaitable[None]]
    body: type
    files: tuple[str, ...] = ()
    """If there are any, the body is a form with files in these fields."""
