"""Decides who may ask at all. Every route is closed unless it is listed here as open."""

import secrets
from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache, partial
from urllib.parse import parse_qs

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from agentpier.api import gemini
from agentpier.api.call import SCOPE_KEY, Call, Envelope
from agentpier.api.mcp import route as mcp
from agentpier.api.model_route import ModelRoute
from agentpier.api.workload import Workload
from agentpier.core.addresses import ip_of, is_loopback, without_port
from agentpier.core.errors import Forbidden, Unauthorized, as_error, drop_tracebacks
from agentpier.formats.anthropic.client_answer import envelope as anthropic_envelope
from agentpier.formats.chat.client_answer import envelope as openai_envelope
from agentpier.formats.gemini.client_answer import envelope as google_envelope
from agentpier.formats.mcp.messages import envelope as mcp_envelope
from agentpier.runs.engine import Engine
from agentpier.runtime.keys import digest
from agentpier.tools.mcp.oauth.paths import PREFIX as SIGN_IN_PREFIX

PROBES = ("/healthz", "/readyz")
OPEN_PATHS = frozenset({*PROBES, "/", "/docs", "/openapi.json"})
STATIC_PREFIX = "/static/"
_OPEN_PREFIXES = (STATIC_PREFIX, SIGN_IN_PREFIX)
TICKET_SECONDS = 60

_PAST_CORS = "agentpier.past_cors"
_EXPOSED_HEADERS = [
    "mcp-session-id",
    *(f"x-agentpier-{name}" for name in ("run-id", "runner-source", "provider", "model")),
    *("x-agentpier-dropped-params", "x-agentpier-max-tokens", "x-should-retry", "retry-after"),
    *("x-agentpier-sign-in-url", "x-agentpier-skipped-toolsets", "x-agentpier-compactions"),
    *(
        f"x-ratelimit-{figure}-{unit}"
        for figure in ("limit", "remaining", "reset")
        for unit in ("requests", "tokens")
    ),
]


class Access:
    """Pure ASGI middleware. It also gives every error its dialect's envelope."""

    def __init__(self, app: ASGIApp, engine: Engine, model_routes: Sequence[ModelRoute]) -> None:
        self._app = app
        self._engine = engine
        self._workload = Workload(engine)
        engine.transport.borrow = self._workload.borrow
        self._handlers = {route.path: route.handler for route in model_routes}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        engine = self._engine
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if not engine.is_started:
            await engine.start()  # A mounted app gets no lifespan events.
        call = Call(engine, self._workload, scope, receive, send)
        if call.settings.cors_origins and _PAST_CORS not in scope:
            scope[_PAST_CORS] = True
            return await _cors(self, tuple(call.settings.cors_origins))(scope, receive, send)
        path: str = scope["path"].removeprefix(scope.get("root_path", "")) or "/"
        try:
            if path not in PROBES:
                _check_host(call)
                if "origin" in call.headers:
                    _check_origin(call)
            if path not in OPEN_PATHS and not path.startswith(_OPEN_PREFIXES):
                get = call.headers.get
                call.key_digest = _key_digest(get("authorization", ""), get("x-api-key", ""))
                if call.key_digest is None and path == "/events":
                    call.key_digest = await _redeem_ticket(call)
                elif call.key_digest is None and path.startswith(gemini.PREFIXES):
                    call.key_digest = digest(key) if (key := gemini.key_of(call)) else None
                call.caller = engine.runtime.keys.identify(call.key_digest)
            if scope["method"] == "POST" and (handler := self._handlers.get(path.rstrip("/"))):
                await handler(call)
            elif named := _handler_with_name(scope["method"], path):
                await named(call)
            else:
                await self._app({**scope, SCOPE_KEY: call}, receive, send)
        except Exception as error:
            await call.fail(as_error(error), _envelope_for(call, path))
            drop_tracebacks(error)
        finally:
            if call.held:
                self._workload.release(call.caller.name, call.held)
            if call.run and call.run.error:
                drop_tracebacks(call.run.error)


def _handler_with_name(method: str, path: str) -> Callable[[Call], Awaitable[None]] | None:
    """For the paths that hold a model's or a profile's name."""
    if (profile := mcp.profile_in(path)) is not None:
        return partial(mcp.serve, profile=profile)
    route = gemini.route_for(path) if method == "POST" else None
    return route.handler if route else None


async def issue_ticket(call: Call) -> str:
    """A stand-in for the key that only opens `/events`, since EventSource sends no headers."""
    ticket = secrets.token_urlsafe(24)
    key = f"ticket:{digest(ticket)}"
    await call.engine.state.values.put(
        key, (call.key_digest or "").encode(), TICKET_SECONDS, call.caller.name
    )
    return ticket


async def _redeem_ticket(call: Call) -> str | None:
    tickets = parse_qs(call.scope["query_string"].decode("latin-1")).get("ticket")
    if not tickets:
        return None
    (stored,) = await call.engine.state.values.get([f"ticket:{digest(tickets[0])}"])
    if stored is None:
        raise Unauthorized("That ticket is not valid any more. POST /events/ticket gives another.")
    return stored.decode()


def _envelope_for(call: Call, path: str) -> Envelope:
    if mcp.profile_in(path) is not None:
        return mcp_envelope
    if gemini.is_spoken(call):
        return google_envelope
    return anthropic_envelope if path.startswith("/v1/messages") else openai_envelope


@lru_cache(maxsize=64)
def _key_digest(authorization: str, api_key: str) -> str | None:
    """Only the hashing is remembered. Whether the key is valid is asked each time."""
    scheme, _, token = authorization.partition(" ")
    key = (token.strip() if scheme.lower() == "bearer" else None) or api_key
    return digest(key) if key else None


def _check_host(call: Call) -> None:
    """A web page can reach a local server under a name of its own. Keys alone defeat that."""
    settings, is_open = call.settings, call.engine.runtime.keys.is_open
    if is_open and not settings.allow_anonymous:
        # An app that someone else's server runs cannot choose where it listens.
        local = ip_of(str((call.scope.get("server") or ("",))[0]))
        if local and not local.is_loopback:
            raise Forbidden("Beyond loopback this server needs AP_API_KEY or AP_ALLOW_ANONYMOUS.")
    if not (is_open or settings.allowed_hosts):
        return
    host = without_port(call.headers.get("host", "").lower())
    # An address cannot be rebound, and it is how Prometheus reaches each replica.
    if is_loopback(host) or (ip_of(host) and (settings.allow_anonymous or not is_open)):
        return
    if {"*", host}.isdisjoint(without_port(name.lower()) for name in settings.allowed_hosts):
        message = f"The host name `{host[:100]}` is not allowed. Add it to AP_ALLOWED_HOSTS."
        raise Forbidden(message, code="host_not_allowed")


def _check_origin(call: Call) -> None:
    origin = call.headers["origin"]
    if origin.partition("://")[2] == call.headers.get("host"):
        return
    if origin.lower() not in call.settings.cors_origins:
        message = f"Pages from {origin[:100]} may not call this server. See AP_CORS_ORIGINS."
        raise Forbidden(message, code="origin_not_allowed")


@lru_cache(maxsize=16)
def _cors(app: ASGIApp, origins: tuple[str, ...]) -> ASGIApp:
    return CORSMiddleware(
        app,
        allow_origins=origins,
        allow_methods=["*"],
        allow_headers=["*"],
        expose_headers=_EXPOSED_HEADERS,
    )
