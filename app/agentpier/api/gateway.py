"""The FastAPI app: the access check around the routes, for one engine."""

from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import NoReturn

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.asyncexitstack import AsyncExitStackMiddleware
from starlette.exceptions import HTTPException
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.routing import Match, Mount
from starlette.types import ASGIApp, Receive, Scope, Send

from agentpier.api import chat, gemini, messages, probes, responses, tasks
from agentpier.api.access import PROBES, Access
from agentpier.api.unknown_route import unknown_route
from agentpier.core.errors import InvalidRequest
from agentpier.core.threads import imported
from agentpier.runs.detached.worker import Worker
from agentpier.runs.engine import Engine

MODEL_ROUTES = [
    *chat.model_routes,
    *responses.model_routes,
    *messages.model_routes,
    *tasks.model_routes,
]
"""The access check hands these straight to their handlers."""


class GatewayApp(FastAPI):
    """It starts with the model routes and the probes, and adds the others when one is asked for.

    Making those takes FastAPI a tenth of a server's start, and no answer of a model needs them.
    """

    has_all_routes = False

    def __init__(self, engine: Engine) -> None:
        super().__init__(
            title="Agentpier",
            version=version("agentpier"),
            lifespan=_lifespan,
            docs_url=None,  # FastAPI's own page would run a CDN's script beside the admin key.
            redoc_url=None,
            openapi_url=None,
            # FastAPI's own spans would hold URLs with tickets.
            telemetry={"tracing": False, "metrics": False, "logs": False},
            exception_handlers={HTTPException: _no_route, RequestValidationError: _bad_parameter},
        )
        self.include_router(probes.router)
        self.state.engine = engine
        if engine.detached is None:
            engine.detached = Worker(engine)
            if engine.is_started:
                engine.detached.start()

    def build_middleware_stack(self) -> ASGIApp:
        """`Access` answers every error and limits every body, so FastAPI's layers for those go."""
        routes = AsyncExitStackMiddleware(self._route)
        app: ASGIApp = ExceptionMiddleware(routes, self.exception_handlers)
        app = Access(app, self.state.engine, MODEL_ROUTES)
        for middleware, args, options in reversed(self.user_middleware):
            app = middleware(app, *args, **options)
        return app

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self.has_all_routes and scope.get("path") not in PROBES:
            add_routes = await imported("agentpier.api.routes:add_routes")
            add_routes(self)
        await self.router(scope, receive, send)


def without_outer_layers(app: FastAPI) -> ASGIApp:
    """For a server that sends no lifespan events, those layers would only pass each call on."""
    stack = app.build_middleware_stack()

    def enter(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        scope["app"] = app
        return stack(scope, receive, send)

    return enter


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    await app.state.engine.start()
    try:
        yield
    finally:
        await app.state.engine.aclose()


async def _no_route(request: Request, _: HTTPException) -> NoReturn:
    def methods_of(path: str) -> set[str]:
        if any(path.rstrip("/") == route.path for route in MODEL_ROUTES) or gemini.route_for(path):
            return {"POST"}
        scope = {**request.scope, "path": path, "root_path": ""}
        return {
            method
            for method in ("GET", "POST", "PUT", "PATCH", "DELETE")
            for route in request.app.router.routes
            if type(route) is not Mount
            and route.matches(scope | {"method": method})[0] is Match.FULL
        }

    asked = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
    raise unknown_route(request.method, asked, methods_of)


async def _bad_parameter(_: Request, error: RequestValidationError) -> NoReturn:
    problem = error.errors()[0]
    name, why = str(problem["loc"][-1]), problem["msg"].removeprefix("Value error, ")
    raise InvalidRequest(f"Invalid `{name}`: {why}.", param=name)
