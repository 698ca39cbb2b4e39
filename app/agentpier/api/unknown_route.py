"""The error for a request that no route takes."""

import re
from collections.abc import Callable, Iterator

from agentpier.core.errors import InvalidRequest

_VERSION = re.compile(r"/v1(beta)?(?=/)")
_REPEATED = re.compile(r"(/v1(/.+))\2")
_LONGEST_PATH = 200


def unknown_route(method: str, path: str, methods_of: Callable[[str], set[str]]) -> InvalidRequest:
    """`methods_of` gives the methods that a path takes, if it is a route's."""
    path = path[:_LONGEST_PATH]
    message, code = f"There is no {method} {path}.", "unknown_route"
    if methods := ", ".join(sorted(methods_of(path))):
        message += f" That route takes {methods}."
        return InvalidRequest(message, status=405, code=code, headers={"allow": methods})
    if meant := next((p for p in _meant(path) if methods_of(p)), None):
        message += (
            f" The route is {meant}, so check the client's base URL: an OpenAI client's ends in "
            "/v1, and an Anthropic or Gemini client's does not."
        )
    else:
        message += " The gateway does not offer this API; /docs lists the routes that it has."
    return InvalidRequest(message, status=404, code=code)


def _meant(path: str) -> Iterator[str]:
    """The paths that a right base URL would have made of this one."""
    yield f"/v1{path}"
    yield re.sub("//+", "/", path)
    for version in _VERSION.finditer(path, 1):
        yield path[version.start() :]
    yield re.sub("^/(api|openai)/", "/v1/", path)
    if repeated := _REPEATED.fullmatch(path):  # The base URL is a whole route.
        yield repeated[1]
