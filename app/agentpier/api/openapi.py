"""The OpenAPI document: what the code declares, completed from the files in `reference`."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.openapi.utils import get_openapi

from agentpier.api.dependencies import json_response
from agentpier.api.model_route import ModelRoute
from agentpier.api.reference.entries import RouteEntry, Terms, read_file, read_sections, read_terms
from agentpier.api.reference.shapes import REF, object_schema, schema_of
from agentpier.core.events import Event
from agentpier.core.messages import Json

router = APIRouter()

_JSON = "application/json"
_EVENTS = "text/event-stream"
_TEXT = {"type": "string"}
_FILE = {"type": "string", "format": "binary"}
_SCHEMES = {
    "key": {"type": "http", "scheme": "bearer"},
    "x-api-key": {"type": "apiKey", "in": "header", "name": "x-api-key"},
}


@router.api_route("/openapi.json", methods=["GET", "HEAD"], include_in_schema=False)
async def serve_document(request: Request) -> Response:
    """FastAPI's own route would build it on the event loop, and hold up every stream."""
    spec = await asyncio.to_thread(request.app.openapi)
    prefix = request.scope.get("root_path", "").rstrip("/")
    return json_response(spec | {"servers": [{"url": prefix}]} if prefix else spec)


def document(app: FastAPI, model_routes: Sequence[ModelRoute]) -> Json:
    terms, sections, examples = read_terms(), read_sections(), read_file("examples.yaml")
    spec = get_openapi(
        title=app.title, version=app.version, description=terms.introduction, routes=app.routes
    )
    refs, schemas = _declared_schemas(model_routes)
    declared = {f"POST {r.path}": _model_operation(r, refs[r.body]) for r in model_routes}
    for path, methods in spec["paths"].items():
        declared |= {f"{method.upper()} {path}": each for method, each in methods.items()}
    operations: dict[str, Json] = {}
    for section, entries in sections.items():
        for route, entry in entries.items():
            operation = _by_hand(route, entry.summary) if entry.summary else declared.pop(route)
            _describe_request(operation, entry, terms)
            _describe_answers(operation, entry, terms, examples.get(route))
            operations[route] = operation | {"tags": [section]}
    paths: Json = {}
    for route, operation in (operations | declared).items():
        method, path = route.split()
        operation["responses"].pop("422", None)  # A bad parameter gets a 400 here.
        paths.setdefault(path, {})[method.lower()] = operation
    shapes = {name: object_schema(shape) for name, shape in read_file("shapes.yaml").items()}
    return spec | {
        "tags": [{"name": section} for section in sections],
        "paths": paths,
        "components": {"schemas": schemas | shapes, "securitySchemes": _SCHEMES},
        "security": [{name: []} for name in _SCHEMES],
    }


def _declared_schemas(model_routes: Sequence[ModelRoute]) -> tuple[dict[type, Json], Json]:
    """Those of the model routes and of the events, and a reference to each."""
    events = list(_kinds_of(Event))
    types = [*events, *(route.body for route in model_routes)]
    listed, schemas = msgspec.json.schema_components(types, ref_template=REF)
    refs = dict(zip(types, listed, strict=True))
    return refs, schemas | {"Event": {"anyOf": [refs[event] for event in events]}}


def _kinds_of(base: type[Event]) -> Iterator[type[Event]]:
    for kind in base.__subclasses__():
        yield from _kinds_of(kind) if kind.__subclasses__() else [kind]


def _model_operation(route: ModelRoute, body: Json) -> Json:
    media = _JSON
    if route.files:
        files = {"properties": dict.fromkeys(route.files, _FILE), "required": [route.files[0]]}
        media, body = "multipart/form-data", {"allOf": [body, files]}
    return _by_hand(f"POST {route.path}", route.handler.__doc__ or "") | {
        "operationId": route.handler.__name__,
        "requestBody": {"required": True, "content": {media: {"schema": body}}},
    }


def _by_hand(route: str, summary: str) -> Json:
    """For a route that FastAPI does not know."""
    names = [part.partition("}")[0] for part in route.split("{")[1:]]
    in_path = [{"name": name, "in": "path", "required": True, "schema": _TEXT} for name in names]
    return {"description": summary, "parameters": in_path, "responses": {"200": {}}}


def _describe_request(operation: Json, entry: RouteEntry, terms: Terms) -> None:
    summary, right = " ".join(operation["description"].split()), terms.rights[entry.right]
    paragraphs = filter(None, (entry.note, f"Needs: {right}"))
    operation |= {
        "summary": summary,
        "description": "\n\n".join(paragraphs),
        "x-right": entry.right,
    }
    if entry.right == "anyone":
        operation["security"] = []
    parameters = operation.setdefault("parameters", [])
    headers = [terms.headers[group].request for group in entry.headers]
    for place, groups in (("query", [entry.query]), ("header", headers)):
        parameters += [{"name": name, "in": place, **each} for name, each in _texts(groups).items()]
    for parameter in parameters:
        if (name := parameter["name"]) in terms.parameters:
            parameter.setdefault("description", terms.parameters[name])
        if name in entry.parameters:
            parameter["example"] = entry.parameters[name]
    if entry.socket:  # OpenAPI has no place of its own for a client's messages.
        operation["x-websocket"] = {"schema": schema_of(entry.socket), "example": entry.body}
    if entry.takes:
        content = {_JSON: {"schema": schema_of(entry.takes)}}
        operation["requestBody"] = {"required": True, "content": content}
    for media in operation.get("requestBody", {}).get("content", {}).values():
        media["example"] = entry.body


def _describe_answers(operation: Json, entry: RouteEntry, terms: Terms, example: object) -> None:
    content: Json = {_JSON: {"schema": schema_of(entry.answer)}} if entry.answer else {}
    content |= _other_media(entry.media)
    if entry.streams:
        content[_EVENTS] = {"schema": schema_of(entry.streams)}
    next(iter(content.values()))["example"] = example
    groups = [terms.headers[name] for name in ("every route", *entry.headers)]
    operation["responses"] = {
        "101" if entry.socket else min(operation["responses"]): {
            "description": "The server's messages." if entry.socket else "The answer.",
            "headers": _texts(group.answer for group in groups),
            "content": content,
        },
        "default": {
            "description": "An error.",
            "headers": _texts(group.error for group in groups),
            "content": {_JSON: {"schema": schema_of(entry.error)}}
            | _other_media(entry.error_media),
        },
    }


def _other_media(descriptions: dict[str, str]) -> Json:
    return {
        media: {"schema": _TEXT | {"description": text}} for media, text in descriptions.items()
    }


def _texts(groups: Iterable[dict[str, str]]) -> Json:
    """Headers or parameters, from their descriptions."""
    return {
        name: {"description": description, "schema": _TEXT}
        for group in groups
        for name, description in group.items()
    }
