"""The OpenAPI document: FastAPI's own, completed with the plain routes and our error envelope."""

from collections.abc import Sequence

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from msgspec import Struct

from agentpier.api.plain import PlainRoute
from agentpier.core.messages import Json


class ErrorDetail(Struct):
    """Anthropic's envelope, on `/v1/messages`, has no `param`."""

    message: str
    type: str
    code: str | None = None
    param: str | None = None


class ErrorEnvelope(Struct):
    error: ErrorDetail


def document(app: FastAPI, plain: Sequence[PlainRoute]) -> Json:
    spec = get_openapi(
        title=app.title, version=app.version, description=app.description, routes=app.routes
    )
    shapes = [ErrorEnvelope, *(s for r in plain for s in (r.body, r.answer) if s is not None)]
    refs, schemas = msgspec.json.schema_components(
        shapes, ref_template="#/components/schemas/{name}"
    )
    content = {s: {"application/json": {"schema": r}} for s, r in zip(shapes, refs, strict=True)}
    paths: Json = {}
    for route in plain:
        answer = content[route.answer] if route.answer else {"application/json": {"schema": {}}}
        streamed: Json = {"text/event-stream": {}} if route.body else {}
        operation = paths.setdefault(route.path_format, {})[route.method.lower()] = {
            "tags": [route.tag],
            "operationId": route.name,
            "summary": route.description.partition("\n")[0],
            "parameters": [
                {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
                for name in route.param_convertors
            ],
            "responses": {"200": {"description": "The answer.", "content": answer | streamed}},
        }
        if route.body:
            operation["requestBody"] = {"required": True, "content": content[route.body]}
    spec["paths"] = paths | spec["paths"]
    for operation in (o for methods in spec["paths"].values() for o in methods.values()):
        operation["responses"].pop("422", None)
        failure = {"description": "An error.", "content": content[ErrorEnvelope]}
        operation["responses"]["default"] = failure
    bearer = {"key": {"type": "http", "scheme": "bearer"}}
    spec["components"] = {"schemas": schemas, "securitySchemes": bearer}
    return spec | {"security": [{"key": []}]}
