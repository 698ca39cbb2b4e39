"""What `agentpier serve` gives to uvicorn: the model routes at once, and the rest on first use.

FastAPI is a third of our start-up, and its layers a tenth of a request's CPU. The routes that
need none of it are the same objects here as in the full app, behind the same access check.
"""

import asyncio
import pkgutil

from starlette.types import ASGIApp, Receive, Scope, Send

from agentpier.api import chat, messages, probes, responses
from agentpier.api.access import Access
from agentpier.api.call import Envelope
from agentpier.formats.anthropic.client_answer import envelope as anthropic_envelope
from agentpier.formats.chat.client_answer import envelope
from agentpier.runs.engine import Engine

PLAIN_ROUTES = [*chat.routes, *responses.routes, *messages.routes, *probes.routes]


def envelope_for(path: str) -> Envelope:
    return anthropic_envelope if path.startswith("/v1/messages") else envelope


class Front:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._full: ASGIApp | None = None
        self._plain = {
            (route.method, route.path): Access(route.app, engine, envelope_for)
            for route in PLAIN_ROUTES
            if not route.param_convertors
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._plain.get((scope["method"], scope["path"])) or self._full or await self._load()
        await app(scope, receive, send)

    async def _load(self) -> ASGIApp:
        create_app = await asyncio.to_thread(pkgutil.resolve_name, "agentpier.api.app:create_app")
        self._full = self._full or create_app(self._engine)
        return self._full
