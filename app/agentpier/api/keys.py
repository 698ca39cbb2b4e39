"""`/keys`: the admin makes, lists, changes, rotates and revokes keys."""

import asyncio
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response
from msgspec import Meta, Struct
from pydantic import Field

from agentpier.api.call import Call
from agentpier.api.dependencies import AdminCall, documented_body, json_response
from agentpier.api.filters import Filters, refuse_repeats
from agentpier.config.schema import KeyConfig
from agentpier.core.errors import InvalidRequest, StateUnavailable
from agentpier.core.key_ids import can_mean, name_of
from agentpier.core.messages import Json
from agentpier.core.threads import LARGE_COUNT, in_thread_if
from agentpier.formats.codec import validate
from agentpier.runs.key_changes import (
    Author,
    KeyEditor,
    no_such_key,
    recent_changes,
    settings_of,
)
from agentpier.runtime.keys import Keyring, has_expired
from agentpier.runtime.stored_key import StoredKey

router = APIRouter(tags=["keys"], dependencies=[Depends(refuse_repeats)])

_MOST_BALANCES = 200


class Rotation(Struct, forbid_unknown_fields=True):
    """The old secret works for `overlap_seconds` more."""

    overlap_seconds: Annotated[float, Meta(ge=0, le=366 * 86_400)] = 3600


class KeyFilters(Filters):
    search: str = Field("", max_length=256, description="Part of a name, in any case.")
    limit: int | None = Field(None, ge=1, description="How many names. All, by default.")
    cursor: str = Field("", max_length=256)
    spend: bool = Field(
        False, description=f"Add each key's spend. It needs a `limit` of {_MOST_BALANCES} or less."
    )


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


@router.post("/keys", status_code=201)
async def create_key(call: AdminCall, editor: Editor) -> Response:
    """Make a key. Its secret is in `key`, in this answer only."""
    settings = await call.json()
    return _with_secret(call, *await editor.create(settings.pop("name", None), settings), 201)


@router.get("/keys")
async def list_keys(call: AdminCall, filters: Annotated[KeyFilters, Query()]) -> Response:
    """The config's keys and the stored ones, by name, without those that were revoked."""
    keys, stored = call.engine.runtime.keys, call.engine.keys.store.keys
    keys.check_loaded()
    if filters.spend and not (filters.limit and filters.limit <= _MOST_BALANCES):
        raise InvalidRequest(f"`spend` needs a `limit` of {_MOST_BALANCES} or less.", param="limit")
    search = filters.search.lower()
    in_use = {*keys.configured, *(name for name, key in stored.items() if not key.is_revoked)}
    matching = sorted(name for name in in_use if search in name.lower())
    later = matching[bisect_right(matching, filters.cursor) :]
    names = later[: filters.limit]
    is_large = len(names) > LARGE_COUNT // 4
    views = await in_thread_if(
        is_large, lambda: [view for name in names for view in _views(keys, name, stored.get(name))]
    )
    if filters.spend:
        with suppress(StateUnavailable):  # The keys themselves are known without the store.
            views = await asyncio.gather(*(_with_spend(call, view) for view in views))
    cursor = names[-1] if len(later) > len(names) else None
    page = {"data": views, "next_cursor": cursor, "total": len(matching)}
    return await in_thread_if(is_large, lambda: json_response(page))


@router.get("/keys/{name:path}")
async def get_key(call: AdminCall, name: str) -> Response:
    """One key, with what it has spent in its budget's period."""
    keys, stored = call.engine.runtime.keys, call.engine.keys.store.keys.get(name_of(name))
    keys.check_loaded()
    views = _views(keys, name_of(name), stored)
    if (view := next((each for each in views if can_mean(name, each["id"])), None)) is None:
        raise no_such_key()
    return json_response(await _with_spend(call, view))


@router.patch("/keys/{name:path}")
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
    return json_response({"name": key.name, "id": key.id, "status": "revoked"})


@router.get("/key-changes")
async def list_changes(call: AdminCall, filters: Annotated[ChangeFilters, Query()]) -> Response:
    """Who changed which key, the latest first. Pass `next_cursor` back as `cursor`."""
    records = call.engine.state.records
    changes, cursor = await recent_changes(records, filters.name, filters.cursor, filters.limit)
    return json_response({"data": changes, "next_cursor": cursor})


async def _with_spend(call: Call, view: Json) -> Json:
    limits = KeyConfig.model_construct(**view)
    balance = await call.engine.key_limits.balance(view["id"], limits)
    del balance["key"]  # Here that would be taken for the secret.
    return view | balance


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
