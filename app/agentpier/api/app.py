"""Puts the routes together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from importlib.metadata import version
from typing import NoReturn, Unpack

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from agentpier.api import approvals, dashboard, events, history, models, operations
from agentpier.api.access import Access
from agentpier.api.front import PLAIN_ROUTES, envelope_for
from agentpier.api.openapi import document
from agentpier.core.errors import InvalidRequest
from agentpier.library import Options, create_engine
from agentpier.runs.engine import Engine
from agentpier.runtime.model_list import ModelListing


def create_app(engine: Engine | None = None, **options: Unpack[Options]) -> FastAPI:
    """The gateway as an app, to serve or to mount. The options are `create_runner`'s."""
    own = engine or create_engine(**options)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        await own.start()
        try:
            yield
        finally:
            await own.aclose()

    app = FastAPI(
        title="Agentpier",
        version=version("agentpier"),
        description="An OpenAI-compatible gateway that runs the tool loop on the server.",
        lifespan=lifespan,
        docs_url=None,  # FastAPI's own page would run a CDN's script beside the admin key.
        redoc_url=None,
        # FastAPI's own spans would hold URLs with tickets.
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers={HTTPException: _no_route, RequestValidationError: _bad_parameter},
    )
    app.router.routes[:0] = PLAIN_ROUTES
    for module in (models, events, history, approvals, operations):
        app.include_router(module.router)
    app.router.routes.extend(dashboard.routes)
    app.add_middleware(Access, engine=own, envelope=envelope_for)
    app.openapi = cache(lambda: document(app, PLAIN_ROUTES))  # type: ignore[method-assign]
    app.state.engine, app.state.listing = own, ModelListing()
    return app


async def _no_route(request: Request, error: HTTPException) -> NoReturn:
    raise InvalidRequest(
        f"There is no {request.method} {request.scope['path'][:200]}. An OpenAI client's base URL "
        "ends in /v1, an Anthropic client's does not; /docs lists the routes.",
        status=error.status_code,
        code="unknown_route",
        headers=error.headers,
    )


async def _bad_parameter(_: Request, error: RequestValidationError) -> NoReturn:
    problem = error.errors()[0]
    name = str(problem["loc"][-1])
    raise InvalidRequest(f"Invalid `{name}`: {problem['msg']}.", param=name)
