"""Google's SDK as a client of the gateway."""

import httpx
import pytest
from google import genai


def sdk(gateway, key="any", **options):
    options = {"base_url": gateway.url, "httpx_async_client": gateway.anonymous, **options}
    return genai.Client(api_key=key, http_options=options).aio


@pytest.fixture
async def serve(start):
    """Like `start`, and the gateway gains Google's SDK and a client that holds no key."""
    async with httpx.AsyncClient(verify=False, timeout=60) as anonymous:

        async def serve(*args, **options):
            gateway = await start(*args, **options)
            anonymous.base_url, gateway.anonymous = gateway.url, anonymous
            gateway.google = sdk(gateway)
            return gateway

        yield serve


def dropped(response):
    """The names that a response of httpx or of the SDK says were left out."""
    headers = getattr(response, "sdk_http_response", response).headers
    return set(filter(None, headers.get("x-agentpier-dropped-params", "").split(", ")))
