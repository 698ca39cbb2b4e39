"""What a person's browser meets during a sign-in. The link or its `state` stands in for a key."""

import secrets
from html import escape
from urllib.parse import quote, urlsplit

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from agentpier.api.dependencies import AnyCall, json_response
from agentpier.core.errors import AgentpierError
from agentpier.tools.mcp.oauth.links import LINK_SECONDS, SignInLinks
from agentpier.tools.mcp.oauth.paths import CALLBACK, CLIENT_DOCUMENT, PREFIX, START
from agentpier.tools.mcp.oauth.waiting import wake_waiting

router = APIRouter(include_in_schema=False)

_COOKIE = "agentpier_sign_in"
_PROGRAM = "program"
"""The session of whatever is not a browser."""
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}
_PAGE = """<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark">
<title>{title} · Agentpier</title>
<body style="font: 1rem/1.5 system-ui; max-width: 34rem; margin: 15vh auto; padding: 1rem">
<h1>{title}</h1>
<p>{text}</p>
{link}
"""


@router.get(START + "/{secret}")
async def start(call: AnyCall, request: Request, secret: str) -> Response:
    """A browser may be logged in at the provider, so a link that was slipped to it must not do
    its work unseen. It is shown whom it would let in, and only it can finish what it began.
    """
    cookie = request.cookies.get(_COOKIE) or secrets.token_hex(16)
    try:
        links = SignInLinks(call.engine.sign_ins)
        account, url = await links.begin(secret, _session(request, cookie))
    except AgentpierError as error:
        return _failure(error)
    if not _is_browser(request):
        return RedirectResponse(url, 302, _HEADERS)
    text = (
        f"Your account at `{account.server}` will be used by {account.who}. "
        "Go on only if that is you, or someone you want to act as you."
    )
    link = f'<p><a href="{escape(url)}">Continue to {escape(urlsplit(url).netloc)}</a></p>'
    page = _page(f"Sign in to {account.server}", text, link=link)
    own = urlsplit(call.engine.public_url)
    path, is_secure = own.path + PREFIX, own.scheme == "https"
    page.set_cookie(_COOKIE, cookie, LINK_SECONDS, path=path, secure=is_secure, httponly=True)
    return page


@router.get(CALLBACK + "/{name:path}")
async def callback(call: AnyCall, request: Request, name: str, state: str = "") -> Response:
    query = request.scope["query_string"].decode("latin-1")
    url = f"{call.engine.public_url}{CALLBACK}/{quote(name, safe='')}?{query}"
    session = _session(request, request.cookies.get(_COOKIE, ""))
    try:
        account = await SignInLinks(call.engine.sign_ins).finish(state, url, session)
    except AgentpierError as error:
        return _failure(error)
    await wake_waiting(call.engine.state.approvals, account)
    text = f"The sign-in to `{account.server}` now serves {account.who}. You can close this page."
    return _page("Signed in", text)


@router.get(CLIENT_DOCUMENT)
async def client_document(call: AnyCall) -> Response:
    """The gateway's client ID metadata document."""
    address = call.engine.public_url
    document = {
        "client_id": f"{address}{CLIENT_DOCUMENT}",
        "client_name": "Agentpier",
        "redirect_uris": [f"{address}{CALLBACK}/cimd"],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    }
    return json_response(document)


def _is_browser(request: Request) -> bool:
    """Every browser says so, and no page can stop it."""
    return request.headers.get("user-agent", "").startswith("Mozilla/")


def _session(request: Request, cookie: str) -> str:
    return f"browser {cookie}" if _is_browser(request) else _PROGRAM


def _failure(error: AgentpierError) -> Response:
    return _page("Not signed in", error.message, error.status)


def _page(title: str, text: str, status: int = 200, link: str = "") -> Response:
    pieces = escape(text).split("`")
    marked = "".join(f"<code>{p}</code>" if n % 2 else p for n, p in enumerate(pieces))
    html = _PAGE.format(title=escape(title), text=marked, link=link)
    return HTMLResponse(html, status, _HEADERS)
