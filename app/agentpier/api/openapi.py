"""The OpenAPI document: FastAPI's own, completed with the model routes and our error envelope."""

from collections.abc import Sequence

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from msgspec import Struct

from agentpier.api.model_route import ModelRoute
from agentpier.core.messages import Json

_FILE = {"type": "string", "format": "binary"}
_MODEL_IN_PATH = {"name": "model", "in": "path", "required": True, "schema": {"type": "string"}}


class ErrorDetail(Struct):
    """Anthropic's envelope, on `/v1/messages`, has no `param`. Gemini's routes use Google's."""

    message: str
    type: str
    code: str | None = None
    param: str | None = None


class ErrorEnvelope(Struct):
    error: ErrorDetail


def document(app: FastAPI, model_routes: Sequence[ModelRoute]) -> Json:
    spec = get_openapi(
        title=app.title, version=app.version, description=app.description, routes=app.routes
    )
    shapes = [ErrorEnvelope, *(s for r in model_routes for s in (r.body, r.answer) if s)]
    refs, schemas = msgspec.json.schema_components(
        shapes, ref_template="#/components/schemas/{name}"
    )
    content = {s: {"application/json": {"schema": r}} for s, r in zip(shapes, refs, strict=True)}
    paths: Json = {}
    for route in model_routes:
        answer = content[route.answer] if route.answer else {"application/json": {"schema": {}}}
        success = {"description": "The answer.", "content": answer | {"text/event-stream": {}}}
        operation: Json = {
            "tags": ["models"],
            "operationId": route.handler.__name__,
            "summary": route.handler.__doc__,
            "requestBody": {"required": True, "content": content[route.body]},
            "responses": {"200": success},
        }
        if route.files:
            files = dict.fromkeys(route.files, _FILE)
            fields = content[route.body]["application/json"]["schema"]
            form = {"allOf": [fields, {"properties": files, "required": [route.files[0]]}]}
            operation["requestBody"]["content"] = {"multipart/form-data": {"schema": form}}
        if "{model}" in route.path:
            operation["parameters"] = [_MODEL_IN_PATH]
        paths[route.path] = {"post": operation}
    spec["paths"] = paths | spec["paths"]
    for operation in (o for methods in spec["paths"].values() for o in methods.values()):
        operation["responses"].pop("422", None)
        failure = {"description": "An error.", "content": content[ErrorEnvelope]}
        operation["responses"]["default"] = failure
    bearer = {"key": {"type": "http", "scheme": "bearer"}}
    spec["components"] = {"schemas": schemas, "securitySchemes": bearer}
    return spec | {"security": [{"key": []}]}
