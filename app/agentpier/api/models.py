"""The list of models, in the shape that the asking client reads."""

from fastapi import APIRouter, Request, Response

from agentpier.api import gemini
from agentpier.api.dependencies import AnyCall, json_response
from agentpier.core.errors import ModelNotFound
from agentpier.core.messages import Json
from agentpier.formats.codec import present
from agentpier.runtime.model_list import ModelListing, describe

router = APIRouter(tags=["models"])

_ANTHROPIC_CLIENT = "anthropic-version"
_GENERATION = ["generateContent", "streamGenerateContent", "countTokens"]
_EMBEDDING = ["embedContent", "batchEmbedContents"]


@router.get("/v1/models")
@router.get("/v1beta/models")
@router.get("/v1alpha/models", include_in_schema=False)
async def list_models(call: AnyCall, request: Request, chat: bool = False) -> Response:
    """Profiles, tiers, and the models of Ollama and the providers, as far as the key allows.

    `chat=true` leaves out those that are for embeddings, speech, images and the like.
    """
    listing: ModelListing = request.app.state.listing
    entries = await listing.entries(call.engine.runtime, call.caller, only_chat=chat)
    if gemini.is_spoken(call):
        return json_response({"models": list(map(_for_gemini, entries))})
    if _ANTHROPIC_CLIENT in call.headers:
        first, last = (entries[0]["id"], entries[-1]["id"]) if entries else (None, None)
        data = [_for_anthropic(entry) for entry in entries]
        return json_response({"data": data, "has_more": False, "first_id": first, "last_id": last})
    return json_response({"object": "list", "data": entries})


@router.get("/v1/models/{id:path}")
@router.get("/v1beta/models/{id:path}")
@router.get("/v1alpha/models/{id:path}", include_in_schema=False)
async def get_model(call: AnyCall, id: str) -> Response:
    """Describe any name that a request could use, listed or not, if the key allows it."""
    runtime = call.engine.runtime
    route = await runtime.route(id)
    if not runtime.keys.allows(call.caller, id, route):
        raise ModelNotFound(f"The key `{call.caller.name}` has no model `{id}`.", param="model")
    entry = describe(id, route, runtime)
    if gemini.is_spoken(call):
        return json_response(_for_gemini(entry))
    return json_response(_for_anthropic(entry) if _ANTHROPIC_CLIENT in call.headers else entry)


def _for_gemini(entry: Json) -> Json:
    is_for_vectors = "embed" in entry["id"].lower()
    return present(
        name=f"models/{entry['id']}",
        displayName=entry["id"],
        description=entry.get("description"),
        inputTokenLimit=entry.get("context_length"),
        supportedGenerationMethods=_EMBEDDING if is_for_vectors else _GENERATION,
    )


def _for_anthropic(entry: Json) -> Json:
    return {
        "type": "model",
        "id": entry["id"],
        "display_name": entry["id"],
        "created_at": "1970-01-01T00:00:00Z",
        "max_input_tokens": entry.get("context_length"),
    }
