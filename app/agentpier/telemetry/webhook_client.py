"""One attempt at a delivery: a POST that is signed as standardwebhooks.com specifies."""

import asyncio
import base64
import hmac
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from agentpier.config.schema import Webhook
from agentpier.config.webhook_secret import secret_bytes
from agentpier.telemetry.hushing import hushed

if TYPE_CHECKING:
    import httpx2

TIMEOUT_SECONDS = 10


class FailedPost(NamedTuple):
    reason: str
    """It never holds the address, which is often a secret."""
    is_final: bool = False
    retry_after: float = 0


class WebhookClient:
    def __init__(self) -> None:
        self._http: httpx2.AsyncClient | None = None
        self._loading = asyncio.Lock()

    async def post(
        self, webhook: Webhook, secrets: Sequence[str], id: str, body: bytes
    ) -> FailedPost | None:
        """The answer's body is never read, and a redirect is not followed."""
        try:
            async with self._loading:
                http = self._http = self._http or await asyncio.to_thread(_load)
            headers = {
                "content-type": "application/json",
                **{name.lower(): value for name, value in webhook.headers.items()},
                **_signed(secrets, id, body),
            }
            with hushed():
                async with (
                    asyncio.timeout(TIMEOUT_SECONDS),
                    http.stream("POST", webhook.url, content=body, headers=headers) as response,
                ):
                    status, wait = response.status_code, response.headers.get("retry-after", "")
        except Exception as error:
            return FailedPost(type(error).__name__)
        if 200 <= status < 300:
            return None
        return FailedPost(f"HTTP {status}", status == 410, float(wait) if wait.isdecimal() else 0)

    async def aclose(self) -> None:
        if self._http:
            await self._http.aclose()


def _signed(secrets: Sequence[str], id: str, body: bytes) -> dict[str, str]:
    now = str(int(time.time()))
    content = f"{id}.{now}.".encode() + body
    digests = (hmac.digest(secret_bytes(secret), content, "sha256") for secret in secrets)
    signatures = " ".join(f"v1,{base64.b64encode(digest).decode()}" for digest in digests)
    return {"webhook-id": id, "webhook-timestamp": now, "webhook-signature": signatures}


def _load() -> "httpx2.AsyncClient":
    """Does all that reads from disk: the client's imports, and the certificate authorities."""
    import httpx2

    return httpx2.AsyncClient(timeout=None, limits=httpx2.Limits(max_connections=None))
