"""The probes, which need no key."""

from fastapi import APIRouter, Response

from agentpier.api.dependencies import AnyCall, json_response

router = APIRouter(tags=["operations"])


@router.get("/healthz")
@router.head("/healthz", include_in_schema=False)
async def healthz() -> Response:
    """The process is alive."""
    return json_response({"status": "ok"})


@router.get("/readyz")
@router.head("/readyz", include_in_schema=False)
async def readyz(call: AnyCall) -> Response:
    """200 while requests can be served; 503 with no provider, and while shutting down."""
    status = "draining" if call.engine.is_draining else call.engine.runtimes.status
    return json_response({"status": status}, 503 if status in ("draining", "no-providers") else 200)
