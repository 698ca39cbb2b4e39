"""`/whoami`: what the caller's key may do now. It never waits for the store."""

from fastapi import APIRouter, Response
from msgspec import Struct

from agentpier.api.dependencies import AnyCall, json_response

router = APIRouter(tags=["keys"])


class Rights(Struct, kw_only=True):
    key: str
    is_admin: bool
    is_open: bool
    models: tuple[str, ...] = ("*",)
    can_approve: bool = True
    approves: tuple[str, ...] = ("*",)
    can_scrape: bool = True
    expires_at: float | None = None
    builds: int


@router.get("/whoami")
async def whoami(call: AnyCall) -> Response:
    """The key of this request, and its rights as they are now."""
    caller, keys = call.caller, call.engine.runtime.keys
    limits = keys.limits.get(caller.name)
    granted = limits.model_dump(include=set(Rights.__struct_fields__) - {"key"}) if limits else {}
    rights = Rights(
        key=caller.name,
        is_admin=caller.is_admin,
        is_open=keys.is_open,
        builds=call.engine.runtimes.builds,
        **granted,
    )
    return json_response(rights)
