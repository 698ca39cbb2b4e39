"""`/sign-ins`: who is signed in to which MCP server."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from msgspec import Meta, Struct

from agentpier.api.call import Call
from agentpier.api.dependencies import AnyCall, documented_body, json_response
from agentpier.config.mcp_server import McpServerConfig
from agentpier.core.errors import Forbidden, InvalidRequest, NotFound
from agentpier.core.messages import Json
from agentpier.formats.codec import validate
from agentpier.tools.mcp.oauth.accounts import Account, key_prefix
from agentpier.tools.mcp.oauth.links import SignInLinks
from agentpier.tools.mcp.oauth.sign_ins import SignIn, check_user

router = APIRouter(tags=["sign-ins"])

_Name = Annotated[str, Meta(min_length=1, max_length=1024)]


class NewSignIn(Struct, forbid_unknown_fields=True):
    """Only the admin may name another `key` than its own."""

    server: _Name
    key: _Name | None = None
    user: _Name | None = None


@router.get("/sign-ins")
async def list_sign_ins(
    call: AnyCall, cursor: str = "", limit: Annotated[int, Query(ge=1, le=500)] = 100
) -> Response:
    """The sign-ins, and the servers that take one. A client key sees only its own sign-ins."""
    prefix = key_prefix(call.caller.scope) if call.caller.scope else ""
    rows, last = [], None
    async for sign_in in call.engine.sign_ins.each(prefix, cursor):
        if call.caller.is_admin or _is_callers(call, sign_in.account):
            rows.append(await _row(call, sign_in))
        if len(rows) == limit:
            last = sign_in.account.id
            break
    servers = [{"name": name, "scope": config.scope} for name, config in _servers(call).items()]
    return json_response({"data": rows, "next_cursor": last, "servers": servers})


@router.post("/sign-ins", status_code=201, openapi_extra=documented_body(NewSignIn))
async def start_sign_in(call: AnyCall) -> Response:
    """A link for a browser. Whoever opens it signs in for that key or user, so keep it private."""
    asked = validate(await call.json(), NewSignIn)
    config = _servers(call).get(asked.server)
    if config is None:
        names = ", ".join(_servers(call))
        raise NotFound(
            f"No MCP server named `{asked.server[:100]}` takes a sign-in. "
            + (f"These do: {names}." if names else "One that does has `auth: oauth`."),
            code="server_not_found",
        )
    check_user(asked.server, config, asked.user)
    account = _account(call, asked.server, asked.key, asked.user)
    url, expires_at = await SignInLinks(call.engine.sign_ins).issue(account)
    return json_response(_whose(account) | {"url": url, "expires_at": expires_at}, 201)


@router.get("/sign-ins/{server:path}")
async def get_sign_in(
    call: AnyCall, server: str, key: str | None = None, user: str | None = None
) -> Response:
    """One sign-in."""
    return json_response(await _row(call, await _find(call, server, key, user)))


@router.delete("/sign-ins/{server:path}")
async def revoke_sign_in(
    call: AnyCall, server: str, key: str | None = None, user: str | None = None
) -> Response:
    """Delete a sign-in's tokens, and ask the provider to revoke them."""
    account = (await _find(call, server, key, user)).account
    was_revoked = await call.engine.sign_ins.revoke(account)
    return json_response(_whose(account) | {"deleted": True, "revoked_at_provider": was_revoked})


def _servers(call: Call) -> dict[str, McpServerConfig]:
    servers = call.engine.runtime.toolkit.mcp_servers.items()
    return {name: each for name, each in servers if each.oauth and each.oauth.needs_person}


def _account(call: Call, server: str, key: str | None, user: str | None) -> Account:
    sign_ins, config = call.engine.sign_ins, _servers(call)[server]
    if call.engine.runtime.keys.fingerprint_of(own := _key(call, key)) is None:
        raise _no_key(own)
    account = sign_ins.account(server, config, own, user)
    if account.key is None and not call.caller.is_admin:
        raise Forbidden(f"All keys share the sign-in to `{server}`, so this needs the admin key.")
    if (user and not account.user) or (key and not account.key):
        raise InvalidRequest(
            f"With `scope: {config.scope}`, the sign-in to `{server}` is for {account.who}. "
            f"Leave out `{'user' if user else 'key'}`."
        )
    return account


def _key(call: Call, named: str | None) -> str:
    keys = call.engine.runtime.keys
    key = keys.id_of(named) if named else call.caller.name
    if key != call.caller.name and not call.caller.is_admin:
        raise Forbidden("Only the admin key may act for another key.")
    return key


async def _find(call: Call, server: str, key: str | None, user: str | None) -> SignIn:
    """By whose it is, since the server may have left the config or changed its `scope`."""
    own = _key(call, key)
    fingerprint = call.engine.runtime.keys.fingerprint_of(own) or ""
    accounts = [Account(server, "", own, fingerprint, user or None)]
    if call.caller.is_admin and not (key or user):
        accounts.insert(0, Account(server, ""))
    for account in accounts:
        if sign_in := await call.engine.sign_ins.find(account):
            return sign_in
    if call.caller.is_admin:  # Those of a key that has left the config are kept for a while.
        async for sign_in in call.engine.sign_ins.each(key_prefix(own)):
            if (sign_in.account.server, sign_in.account.user) == (server, user or None):
                return sign_in
    if call.engine.runtime.keys.fingerprint_of(own) is None:
        raise _no_key(own)
    message = f"There is no sign-in to `{server[:100]}` for {accounts[-1].who}."
    raise NotFound(message, code="sign_in_not_found")


def _no_key(name: str) -> NotFound:
    return NotFound(f"There is no key named `{name[:100]}`.", code="key_not_found")


def _is_callers(call: Call, account: Account) -> bool:
    """An earlier key of the same name may have left some that are not deleted yet."""
    return account.fingerprint == call.engine.runtime.keys.fingerprint_of(call.caller.name)


def _whose(account: Account) -> Json:
    return {"server": account.server, "key": account.key, "user": account.user}


async def _row(call: Call, sign_in: SignIn) -> Json:
    sign_ins, account = call.engine.sign_ins, sign_in.account
    status = await (await sign_ins.tokens()).status(account)
    state = "active" if status.state == "authorized" else "expired"
    return _whose(account) | {
        "state": state if sign_ins.settings_of(account) else "unused",
        "scopes": status.scopes,
        "signed_in_at": sign_in.signed_in_at,
    }
