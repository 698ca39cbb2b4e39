"""`/webhooks`: how deliveries stand, and the secrets that the gateway made."""

from fastapi import APIRouter, Response

from agentpier.api.dependencies import AdminCall, json_response

router = APIRouter(tags=["operations"])


@router.get("/webhooks")
async def list_webhooks(call: AdminCall) -> Response:
    """Each webhook by its name. One that has no `secret` is signed with `generated_secret`."""
    response = json_response({"data": await call.engine.webhooks.describe()})
    response.headers["cache-control"] = "no-store"
    return response
