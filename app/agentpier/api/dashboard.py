"""The dashboard and the API reference: static files that use the public routes."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

from agentpier.api.access import STATIC_PREFIX

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    # Without a build step no name has a hash in it, and an upgrade must not mix old and new files.
    "cache-control": "no-cache",
}


class _Files(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_HEADERS)
        return response


_files = _Files(directory=Path(__file__).with_name("static"), check_dir=False)


def _page(path: str, file: str) -> Route:
    async def page(request: Request) -> Response:
        return await _files.get_response(file, request.scope)

    return Route(path, page, name=file, include_in_schema=False)


routes: list[BaseRoute] = [
    _page("/", "index.html"),
    _page("/docs", "reference.html"),
    Mount(STATIC_PREFIX, _files),
]
