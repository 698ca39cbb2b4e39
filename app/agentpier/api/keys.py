"""`/keys`: the admin makes, lists, changes, rotates and revokes keys."""

from collections.abc import Iterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response
from msgspec import Meta, Struct
from pydantic import Field

from agentpier.api.call import Call
from agentpier.api.dependencies import AdminCall, documented_body, json_response
from agentpier.api.filters import Filters, refuse_repeats
from agentpier.config.schema import KeyConfig
from agentpier.core.messages import Json
from agentpier.core.threads import LARGE_COUNT, in_thread_if
from agentpier.formats.codec import validate
from agentpier.runs.key_changes import (
    NAME,
    Author,
    KeyEditor,
    no_such_key,
    recent_changes,
    settings_of,
)
from agentpier.runtime.keys import Keyring, has_expired
from agentpier.runtime.stored_key import StoredKey

router = APIRouter(tags=["keys"], dependencies=[Depends(refuse_repeats)])


class Rotation(Struct, forbid_unknown_fields=True):
    """The old secret works for `overlap_seconds` more."""

    overlap_seconds: Annotated[float, Meta(ge=0, le=366 * 86_400)] = 3600


class ChangeFilters(Filters):
    name: str | None = Field(None, max_length=256)
    limit: int = Field(50, ge=1, le=1000)
    cursor: str = Field("", pattern=r"^[0-9a-f]{0,24}$")


async def _editor(
    call: AdminCall,
    actor: Annotated[str, Query(max_length=256, description="Your name, for the record.")] = "",
) -> KeyEditor:
    address = (call.scope.get("client") or (None,))[0]
    return KeyEditor(call.engine, Author(by=call.caller.name, actor=actor or None, address=address))


Editor = Annotated[KeyEditor, Depends(_editor)]


def _documented_settings(**more: Json) -> dict[str, Any]:
    """The fields are the config's, whose schema is too slow to build at every start."""
    fields: Json = {name: {} for name in KeyConfig.model_fields if name not in ("key", "sha256")}
    schema = {"type": "object", "properties": more | fields, "required": [*more]}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


@router.post(
    "/keys",
    status_code=201,
    openapi_extra=_documented_settings(name={"type": "string", "pattern": f"^{NAME}$"}),
)
async def create_key(call: AdminCall, editor: Editor) -> Response:
    """Make a key. Its secret is in `key`, in this answer only."""
    settings = await call.json()
    return _with_secret(call, *await editor.create(settings.pop("name", None), settings), 201)


@router.get("/keys")
async def list_keys(call: AdminCall) -> Response:
    """The config's keys and the stored ones, by name, without those that were revoked."""
    keys, store = call.engine.runtime.keys, call.engine.keys.store
    keys.check_loaded()
    names = sorted({*keys.configured, *store.keys})

    def listing() -> Response:
        views = [view for name in names for view in _views(keys, name, store.keys.get(name))]
        return json_response({"data": views})

    return await in_thread_if(len(names) > LARGE_COUNT // 4, listing)


@router.get("/keys/{name:path}")
async def get_key(call: AdminCall, name: str) -> Response:
    """One key, with what it has spent in its budget's period."""
    keys, stored = call.engine.runtime.keys, call.engine.keys.store.keys.get(name)
    keys.check_loaded()
    if (view := next(_views(keys, name, stored), None)) is None:
        raise no_such_key()
    config = stored.config if stored and name not in keys.configured else keys.configured[name]
    balance = await call.engine.key_limits.balance(view["id"], config)
    del balance["key"]  # Here that would be taken for the secret.
    return json_response(view | balance)


@router.patch("/keys/{name:path}", openapi_extra=_documented_settings())
async def update_key(call: AdminCall, editor: Editor, name: str) -> Response:
    """Change the fields that are given. `null` is a field's default."""
    key = await editor.update(name, await call.json())
    return json_response(_stored_view(call.engine.runtime.keys, key))


@router.post("/keys/{name:path}/rotate", openapi_extra=documented_body(Rotation))
async def rotate_key(call: AdminCall, editor: Editor, name: str) -> Response:
    """Give a key a new secret. It keeps its settings, spend and runs."""
    has_body = call.headers.get("content-length", "0") != "0" or "transfer-encoding" in call.headers
    rotation = validate(await call.json(), Rotation) if has_body else Rotation()
    return _with_secret(call, *await editor.rotate(name, rotation.overlap_seconds), 200)


@router.delete("/keys/{name:path}")
async def revoke_key(editor: Editor, name: str) -> Response:
    """Revoke a key for good, and end all that it has running."""
    key = await editor.revoke(name)
    return json_response({"name": name, "id": key.id, "status": "revoked"})


@router.get("/key-changes")
async def list_changes(call: AdminCall, filters: Annotated[ChangeFilters, Query()]) -> Response:
    """Who changed which key, the latest first. Pass `next_cursor` back as `cursor`."""
    records = call.engine.state.records
    changes, cursor = await recent_changes(records, filters.name, filters.cursor, filters.limit)
    return json_response({"data": changes, "next_cursor": cursor})


def _with_secret(call: Call, key: StoredKey, secret: str, status: int) -> Response:
    response = json_response({"key": secret} | _stored_view(call.engine.runtime.keys, key), status)
    response.headers["cache-control"] = "no-store"
    return response


def _views(keys: Keyring, name: str, stored: StoredKey | None) -> Iterator[Json]:
    if config := keys.configured.get(name):
        yield _view(name, keys.id_of(name), "config", config)
    if stored and not stored.is_revoked:
        yield _stored_view(keys, stored)


def _stored_view(keys: Keyring, key: StoredKey) -> Json:
    view = _view(key.name, key.id, "api", key.config)
    if key.name in keys.configured:
        view["status"] = "displaced"
    return view | {
        "created_at": key.created_at,
        "changed_at": key.changed_at,
        "old_key_expires_at": max((old.expires_at for old in key.old_secrets), default=None),
    }


def _view(name: str, id: str, source: str, config: KeyConfig) -> Json:
    status = "expired" if has_expired(config) else "active"
    return {"name": name, "id": id, "source": source, "status": status} | settings_of(config)
