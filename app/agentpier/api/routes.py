"""Every route of the gateway."""

from agentpier.api import (
    admin,
    admin_key,
    approvals,
    chat,
    dashboard_socket,
    events,
    history,
    keys,
    markdown,
    messages,
    models,
    openapi,
    probes,
    responses,
    responses_socket,
    sign_in_pages,
    sign_ins,
    tasks,
    usage,
    webhooks,
    whoami,
)

MODEL_ROUTES = [
    *chat.model_routes,
    *responses.model_routes,
    *messages.model_routes,
    *tasks.model_routes,
]
"""The access check hands these straight to their handlers."""

ROUTERS = [
    probes.router,
    models.router,
    responses.router,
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
