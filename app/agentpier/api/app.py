"""The gateway as an app for someone else's server."""

from typing import Unpack

from fastapi import FastAPI

from agentpier.api.gateway import GatewayApp
from agentpier.api.routes import add_routes
from agentpier.core.errors import InvalidArgument
from agentpier.library import Options, create_engine
from agentpier.runs.engine import Engine


def create_app(engine: Engine | None = None, **options: Unpack[Options]) -> FastAPI:
    """The gateway as an app, to serve or to mount. Its profiles come from the config file."""
    if engine and options:
        raise InvalidArgument("An engine is set up already, so give no options beside it.")
    app = GatewayApp(engine or create_engine(**options))
    add_routes(app)  # Its owner may look at them, or add others after them.
    return app
