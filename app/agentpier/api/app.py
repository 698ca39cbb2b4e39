"""Makes the app from the routes, the access check and an engine."""

from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from functools import cache
from importlib.metadata import version
from typing import NoReturn, Unpack

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.asyncexitstack import AsyncExitStackMiddleware
from starlette.exceptions import HTTPException
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.routing import Match, Mount
from starlette.types import ASGIApp, Receive, Scope, Send

from agentpier.api import dashboard, gemini, openapi
from agentpier.api.access import Access
from agentpier.api.routes import MODEL_ROUTES, ROUTERS
from agentpier.api.unknown_route import unknown_route
from agentpier.core.errors import InvalidArgument, InvalidRequest
from agentpier.library import Options, create_engine
from agentpier.runs.detached.worker import Worker
from agentpier.runs.engine import Engine
from agentpier.runtime.model_list import ModelListing


class _Gateway(FastAPI):
    def build_middleware_stack(self) -> ASGIApp:
        """`Access` answers every error and limits every body, so FastAPI's layers for those go."""
        routes = AsyncExitStackMiddleware(self.router)
        app: ASGIApp = ExceptionMiddleware(routes, self.exception_handlers)
        app = Access(app, self.state.engine, MODEL_ROUTES)
        for middleware, args, options in reversed(self.user_middleware):
            app = middleware(app, *args, **options)
        return app


def without_outer_layers(app: FastAPI) -> ASGIApp:
    """For a server that sends no lifespan events, those layers would only pass each call on."""
    stack = app.build_middleware_stack()

    def enter(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        scope["app"] = app
        return stack(scope, receive, send)

    return enter


def create_app(engine: Engine | None = None, **options: Unpack[Options]) -> FastAPI:
    """The gateway as an app, to serve or to mount. Its profiles come from the config file."""
    if engine and options:
        raise InvalidArgument("An engine is set up already, so give no options beside it.")
    own = engine or create_engine(**options)
    if own.detached is None:
        own.detached = Worker(own)
        if own.is_started:
            own.detached.start()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        await own.start()
        try:
            yield
        finally:
            await own.aclose()

    app = _Gateway(
        title="Agentpier",
        version=version("agentpier"),
        lifespan=lifespan,
        docs_url=None,  # FastAPI's own page would run a CDN's script beside the admin key.
        redoc_url=None,
        openapi_url=None,
        # FastAPI's own spans would hold URLs with tickets.
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers={HTTPException: _no_route, RequestValidationError: _bad_parameter},
    )
    for router in ROUTERS:
        app.include_router(router)
    app.router.routes.extend(dashboard.routes)
    documented = [*MODEL_ROUTES, *gemini.model_routes]
    app.openapi = cache(lambda: openapi.document(app, documented))  # type: ignore[method-assign]
    app.state.engine, app.state.listing = own, ModelListing()
    return app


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
