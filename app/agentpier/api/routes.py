"""The routes that call no model, apart from the probes."""

from functools import cache

from agentpier.api import (
    admin,
    admin_key,
    approvals,
    dashboard,
    dashboard_socket,
    events,
    gemini,
    history,
    keys,
    markdown,
    models,
    openapi,
    response_records,
    responses_socket,
    sign_in_pages,
    sign_ins,
    usage,
    webhooks,
    whoami,
)
from agentpier.api.gateway import MODEL_ROUTES, GatewayApp
from agentpier.runtime.model_list import ModelListing

ROUTERS = [
    models.router,
    response_records.router,
    responses_socket.router,
    events.router,
    history.router,
    usage.router,
    approvals.router,
    admin.router,
    admin_key.router,
    keys.router,
    whoami.router,
    sign_ins.router,
    sign_in_pages.router,
    markdown.router,
    dashboard_socket.router,
    openapi.router,
    webhooks.router,
]
"""FastAPI serves these, and tries them in this order."""


def add_routes(app: GatewayApp) -> None:
    if app.has_all_routes:
        return
    for router in ROUTERS:
        app.include_router(router)
    app.router.routes.extend(dashboard.routes)
    documented = [*MODEL_ROUTES, *gemini.model_routes]
    app.openapi = cache(lambda: openapi.document(app, documented))  # type: ignore[method-assign]
    app.state.listing = ModelListing()
    app.has_all_routes = True
