"""Where Azure OpenAI has the routes for speech, images and completions."""

from urllib.parse import quote, urlencode

from msgspec.structs import replace

from agentpier.core.errors import InvalidRequest
from agentpier.formats.tasks.request import TASKS
from agentpier.providers.spec import Endpoint, ProviderSpec
from agentpier.providers.task_call import TaskAddress

NAME = "azure"

_USUAL_VERSION = "2025-04-01-preview"
_UNDATED_VERSIONS = ("v1", "preview", "latest")
_LACKS = ("rerank", "moderation")


def has_task(provider: ProviderSpec, endpoint: Endpoint, task: str, model: str) -> bool:
    """Signing in without a key, and Azure's own speech service, are left to litellm."""
    is_azure = provider.vendor.catalogue == NAME and bool(endpoint.api_key and endpoint.base_url)
    return is_azure and task not in _LACKS and not model.startswith("speech/")


def address_of(
    task: str, endpoint: Endpoint, provider: ProviderSpec, deployment: str
) -> TaskAddress:
    if not deployment.strip("."):
        raise InvalidRequest(f"`{deployment}` is not a deployment's name.", param="model")
    version = str(provider.options.get("api_version", _USUAL_VERSION))
    place = "v1" if version in _UNDATED_VERSIONS else f"deployments/{quote(deployment, safe='')}"
    base = f"{endpoint.base_url}/".partition("/openai/")[0]
    path = f"/openai/{place}{TASKS[task].path}?{urlencode({'api-version': version})}"
    return TaskAddress(replace(endpoint, base_url=base), path, {"api-key": endpoint.api_key or ""})
