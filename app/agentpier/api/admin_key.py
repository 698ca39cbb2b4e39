"""`/admin-key`: gives an open server its first key, as `agentpier keys create` does."""

import asyncio
import logging
import threading
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Response
from msgspec import Meta, Struct

from agentpier.api.call import Call
from agentpier.api.dependencies import AdminCall, documented_body, json_response
from agentpier.config.dotenv_file import write_variables
from agentpier.config.environment import Environment
from agentpier.core.addresses import is_loopback, without_port
from agentpier.core.errors import Conflict, Forbidden, InvalidRequest
from agentpier.formats.codec import validate
from agentpier.runtime.keys import digest

log = logging.getLogger(__name__)
router = APIRouter(tags=["keys"])

_VARIABLE = "AP_API_KEY"
_BY_HAND = f"Set {_VARIABLE} where the server is started."
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-real-ip")
_SAVING = threading.Lock()


class AdminKey(Struct, forbid_unknown_fields=True):
    key: Annotated[
        str,
        Meta(
            pattern="^[A-Za-z0-9_-]{32,128}$",
            description="A random secret. You make it, so a lost answer cannot lock you out.",
        ),
    ]
    directory: Annotated[
        str, Meta(description="As `/runtime` gives it, to confirm that this is the right server.")
    ]


@router.post("/admin-key", status_code=201, openapi_extra=documented_body(AdminKey))
async def set_admin_key(call: AdminCall) -> Response:
    """Save an admin key in an open server's `.env`. From then on every request needs a key."""
    asked, engine = validate(await call.json(), AdminKey), call.engine
    _check_closable(call)
    if asked.directory != str(directory := engine.runtime.setup.directory):
        raise InvalidRequest("That is not this server's `directory`.", param="directory")
    path = directory / ".env"
    await asyncio.to_thread(_save, path, asked.key)
    await engine.parent.ask("rebuild", {})
    await engine.rebuild()
    if engine.runtime.keys.is_open:
        await asyncio.to_thread(write_variables, path, {_VARIABLE: None})
        cause = engine.runtimes.error or f"It does not take {_VARIABLE} from `.env`."
        raise Conflict(f"The server is still open. {cause} {_BY_HAND}")
    engine.runtime.keys.identify(digest(asked.key))  # Another key may have closed the server.
    log.info("An admin key was saved in %s. Every request needs a key from now on.", path)
    return json_response({"saved_in": str(path)}, 201)


def _save(path: Path, key: str) -> None:
    """A key that is in the file may not have been loaded yet, and someone relies on it."""
    with _SAVING:
        if _VARIABLE in Environment({}, path):
            raise Conflict(f"{path} already holds an {_VARIABLE}.", code="key_exists")
        write_variables(path, {_VARIABLE: key})


def _is_visitor(call: Call) -> bool:
    """An open server may let in a proxy's users, or another site's pages."""
    headers = call.headers
    host = headers.get("host", "")
    return (
        not is_loopback(without_port(host))
        or any(name in headers for name in _PROXY_HEADERS)
        or ("origin" in headers and headers["origin"].partition("://")[2] != host)
    )


def _check_closable(call: Call) -> None:
    if not call.engine.runtime.keys.is_open:
        raise Conflict("This server already has keys.", code="key_exists")
    if call.settings.allow_anonymous:
        raise Forbidden(f"With AP_ALLOW_ANONYMOUS a stranger could lock you out. {_BY_HAND}")
    if _is_visitor(call):
        raise Forbidden(f"This works only at localhost, with no proxy in between. {_BY_HAND}")
    if call.engine.state.relay:
        raise Conflict(f"Each replica needs the same admin key. {_BY_HAND}")
