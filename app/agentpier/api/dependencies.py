"""What the FastAPI routes ask for: the call, and a right to make it."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

import msgspec
from fastapi import Depends, Request, Response

from agentpier.api.call import SCOPE_KEY, Call
from agentpier.core.errors import Forbidden
from agentpier.formats.codec import encode


async def _call(request: Request) -> Call:
    call: Call = request.scope[SCOPE_KEY]
    return call


AnyCall = Annotated[Call, Depends(_call)]


def _needs(right: str, holder: str) -> Callable[[Call], Coroutine[Any, Any, Call]]:
    async def check(call: AnyCall) -> Call:
        if not getattr(call.caller, right):
            hint = "" if call.settings.api_key else " There is no admin key: set AP_API_KEY."
            raise Forbidden(f"This needs {holder}, and `{call.caller.name}` is not one.{hint}")
        return call

    return check


AdminCall = Annotated[Call, Depends(_needs("is_admin", "the admin key"))]
ScraperCall = Annotated[Call, Depends(_needs("can_scrape", "a key with `can_scrape`"))]


def json_response(value: object, status: int = 200) -> Response:
    return Response(encode(value), status, media_type="application/json")


def documented_body(shape: type) -> dict[str, Any]:
    """`openapi_extra` for a route that reads a flat body itself, within the size limit."""
    schema = msgspec.json.schema(shape)["$defs"][shape.__name__]
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}
