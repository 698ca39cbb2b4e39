"""MCP's JSON-RPC messages over HTTP, in each version of the protocol.

Until 2025 a client began with `initialize`, and named its version in a header from then on. Since
2026 there is no handshake: each request is *self-contained*, with its version in `_meta` too.
"""

import base64
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version as version_of
from typing import Literal

from msgspec import UNSET, Struct, UnsetType, field

from agentpier.core.errors import AgentpierError, InvalidRequest
from agentpier.core.messages import Json
from agentpier.formats.codec import validate

HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
SELF_CONTAINED_VERSIONS = ("2026-07-28",)
VERSIONS = tuple(reversed((*HANDSHAKE_VERSIONS, *SELF_CONTAINED_VERSIONS)))
LAST_WITH_BATCHES = "2025-03-26"

PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS = -32700, -32600, -32601, -32602
INTERNAL_ERROR, HEADER_MISMATCH, UNSUPPORTED_VERSION = -32603, -32020, -32022

META = "io.modelcontextprotocol/"
"""What the protocol's own keys in `_meta` begin with."""
VERSION_HEADER = "mcp-protocol-version"
_VERSION_WITHOUT_HEADER = "2025-03-26"


class RpcError(InvalidRequest):
    """A fault for which the protocol has a number of its own."""

    def __init__(
        self, number: int, message: str, *, status: int = 400, data: Json | None = None
    ) -> None:
        super().__init__(message, status=status)
        self.number = number
        self.data = data


class RpcMessage(Struct):
    """One JSON-RPC request or notification of the Model Context Protocol."""

    jsonrpc: Literal["2.0"]
    method: str
    id: str | int | UnsetType = UNSET
    params: Json | None = None


class RpcRequest(Struct):
    """A message that has been checked. A notification has no `id`."""

    id: str | int | None
    method: str
    params: Json
    meta: Json = field(default_factory=dict)
    version: str = _VERSION_WITHOUT_HEADER

    @property
    def is_self_contained(self) -> bool:
        return self.version in SELF_CONTAINED_VERSIONS

    def answer(self, result: Json) -> Json:
        if self.is_self_contained:
            meta = {**result.get("_meta", {}), f"{META}serverInfo": server_info()}
            result = {**result, "resultType": "complete", "_meta": meta}
        return {"jsonrpc": "2.0", "id": self.id, "result": result}


@cache
def server_info() -> Json:
    return {"name": "agentpier", "title": "Agentpier", "version": version_of("agentpier")}


def id_of(body: Json) -> str | int | None:
    """The id that an answer must repeat, even if the rest of the body is at fault."""
    given = body.get("id")
    return given if type(given) in (str, int) else None


def read_request(body: Json, headers: Mapping[str, str]) -> RpcRequest:
    message = validate(body, RpcMessage)
    params = message.params or {}
    meta = params.get("_meta")
    request = RpcRequest(id_of(body), message.method, params, meta if type(meta) is dict else {})
    named = headers.get(VERSION_HEADER)
    has_own_version = f"{META}protocolVersion" in request.meta
    if message.method == "initialize" and not has_own_version:
        asked = params.get("protocolVersion")
        request.version = asked if asked in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1]
        return request
    if request.id is not None and (has_own_version or named in SELF_CONTAINED_VERSIONS):
        _check_self_contained(request, headers)
    request.version = version_in(headers)
    return request


def version_in(headers: Mapping[str, str]) -> str:
    version = headers.get(VERSION_HEADER, _VERSION_WITHOUT_HEADER)
    if version not in VERSIONS:
        raise RpcError(
            UNSUPPORTED_VERSION,
            f"This server speaks the MCP versions {', '.join(VERSIONS)}.",
            data={"supported": VERSIONS, "requested": version},
        )
    return version


def _check_self_contained(request: RpcRequest, headers: Mapping[str, str]) -> None:
    """A proxy may have let the request pass for what its headers say, so they must be true."""
    for key, kind in (("protocolVersion", str), ("clientCapabilities", dict)):
        if type(request.meta.get(META + key)) is not kind:
            raise RpcError(INVALID_PARAMS, f"`params._meta` needs `{META}{key}`.")
    due = {VERSION_HEADER: request.meta[f"{META}protocolVersion"], "mcp-method": request.method}
    if request.method == "tools/call" and "name" in request.params:
        due["mcp-name"] = request.params["name"]
    for name, value in due.items():
        if name not in headers or _header_value(headers[name]) != value:
            raise RpcError(HEADER_MISMATCH, f"The header `{name}` must repeat what the body says.")


def _header_value(text: str) -> str | None:
    text = text.strip(" \t")
    if not (text.startswith("=?base64?") and text.endswith("?=")):
        return text
    try:
        return base64.b64decode(text[9:-2], validate=True).decode()
    except ValueError:
        return None


def notification(method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params}


def envelope(error: AgentpierError, id: str | int | None = None) -> Json:
    """The gateway's own code for the error is in `data`."""
    number = INVALID_REQUEST if error.status < 499 else INTERNAL_ERROR
    data = {"code": error.code}
    if isinstance(error, RpcError):
        number, data = error.number, error.data or data
    fields = {"code": number, "message": error.message, "data": data}
    return {"jsonrpc": "2.0", "id": id, "error": fields}
