"""`/v1/models`."""

from fastapi import APIRouter, Request, Response

from agentpier.api.dependencies import AnyCall, json_response
from agentpier.core.errors import ModelNotFound
from agentpier.engine.listing import ModelListing, describe

router = APIRouter(tags=["models"])


@router.get("/v1/models")
async def list_models(call: AnyCall, request: Request) -> Response:
    """Profiles, tiers, and the models of Ollama and the providers, as far as the key allows."""
    listing: ModelListing = request.app.state.listing
    entries = await listing.entries(call.engine.runtime, call.caller)
    return json_response({"object": "list", "data": entries})


@router.get("/v1/models/{id:path}")
async def get_model(call: AnyCall, id: str) -> Response:
    runtime = call.engine.runtime
    route = await runtime.route(id)
    if not runtime.keys.allows(call.caller, id, route):
        raise ModelNotFound(f"The key `{call.caller.name}` has no model `{id}`.", param="model")
    return json_response(describe(id, route, runtime))
