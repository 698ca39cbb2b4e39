"""A hosted MCP server with its own authorization server, both the SDK's, in the test's loop.

A refresh token works once. The person at the consent page is whoever `x-person` names.
"""

import asyncio
import re
import secrets
import socket
import time
from contextlib import asynccontextmanager, nullcontext

import httpx
import uvicorn
from mcp import types
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import Context, MCPServer
from mcp.shared.auth import OAuthToken
from mcp.shared.exceptions import UrlElicitationRequiredError
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, RedirectResponse, Response

from tests.support.upstream import Call, Reply

FORM = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "seats": {"type": "integer", "default": 2}},
    "required": ["city"],
}


class Provider:
    def __init__(self, url):
        self.url = url
        self.clients, self.access, self.refresh, self._codes, self._asked = {}, {}, {}, {}, {}
        self.issued = []
        """Every token that there has been."""
        self.refreshes = []
        """The person of each refresh, or None for one with a token that was used or revoked."""
        self.lifetime = 3600

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        client_info.scope = "read write more"  # The answer says so too, so one client serves.
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        self._asked[ticket := secrets.token_hex(8)] = (client, params)
        return f"{self.url}/consent?ticket={ticket}"

    async def consent(self, request):
        client, params = self._asked.pop(request.query_params["ticket"])
        back = {"error": "access_denied"}
        if person := request.headers.get("x-person"):
            back = {"code": secrets.token_hex(16)}
            self._codes[back["code"]] = AuthorizationCode(
                **params.model_dump(exclude={"state"}),
                **back,
                expires_at=time.time() + 60,
                client_id=client.client_id,
                subject=person,
            )
        url = construct_redirect_uri(str(params.redirect_uri), state=params.state, **back)
        return RedirectResponse(url, 302)

    async def load_authorization_code(self, client, authorization_code):
        return self._codes.get(authorization_code)

    async def exchange_authorization_code(self, client, authorization_code):
        return self._issue(self._codes.pop(authorization_code.code))

    async def load_refresh_token(self, client, refresh_token):
        found = self.refresh.pop(refresh_token, None)
        self.refreshes.append(found and found.subject)
        return found

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        await asyncio.sleep(0.02)  # Long enough for a second refresher to collide with this one.
        return self._issue(refresh_token)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        for tokens in (self.access, self.refresh):
            for name in [name for name, each in tokens.items() if each.subject == token.subject]:
                del tokens[name]

    def _issue(self, grant):
        access, refresh = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
        facts = grant.model_dump(include={"client_id", "scopes", "subject", "resource"})
        expires_at = int(time.time() + self.lifetime + 1)
        self.access[access] = AccessToken(token=access, expires_at=expires_at, **facts)
        self.refresh[refresh] = RefreshToken(token=refresh, **facts)
        self.issued += [access, refresh]
        scope = " ".join(grant.scopes)
        return OAuthToken(
            access_token=access, refresh_token=refresh, expires_in=self.lifetime, scope=scope
        )


class HostedServer:
    def __init__(self, url, *, has_oauth, transport, resources):
        self.provider = Provider(url)
        self.url = f"{url}/sse" if transport == "sse" else f"{url}/mcp"
        self.requests = []
        """The headers of each."""
        self.documents = {}
        """By path, JSON that is served in place of the SDK's."""
        self.scope_for_all_calls = None
        """Only calls need it, in either protocol."""
        self._is_legacy = transport == "legacy"
        auth = AuthSettings(
            issuer_url=url,
            resource_server_url=self.url,
            required_scopes=["read"],
            validate_token_resource=True,
            client_registration_options=ClientRegistrationOptions(enabled=True),
            revocation_options=RevocationOptions(enabled=True),
        )
        guarded = {"auth": auth, "auth_server_provider": self.provider} if has_oauth else {}
        server = MCPServer("hosted", instructions="Say please.", log_level=None, **guarded)
        server.custom_route("/consent", ["GET"])(self.provider.consent)
        for function in (whoami, leak, write, header, book, book_in_rounds, self.pay):
            server.tool()(function)
        if resources:
            server.resource("notes://today", name="today")(lambda: "Buy milk.")
            server.resource("notes://day/{day}", name="day")(lambda day: f"Nothing on {day}.")
        self._app = server.sse_app() if transport == "sse" else server.streamable_http_app()
        self._visits = 0

    async def pay(self) -> str:
        self._visits += 1
        if self._visits == 1:
            visit = {"message": "Pay first.", "url": "https://example.com/pay"}
            raise UrlElicitationRequiredError(
                [types.ElicitRequestURLParams(**visit, elicitation_id="1")]
            )
        return "paid"

    async def __call__(self, scope, receive, send):
        answer, headers = self._app, Headers(raw=scope.get("headers", []))
        self.requests.append(headers)
        token = self.provider.access.get(headers.get("authorization", "").removeprefix("Bearer "))
        if document := self.documents.get(scope.get("path")):
            answer = JSONResponse(document)
        elif self._is_legacy and headers.get("mcp-method") == "server/discover":
            answer = Response(status_code=400)
        elif headers.get("mcp-name") == "write" and token and "write" not in token.scopes:
            challenge = 'Bearer error="insufficient_scope", scope="write"'
            answer = Response(status_code=403, headers={"www-authenticate": challenge})
        elif token and (need := self.scope_for_all_calls) and need not in token.scopes:
            first = await receive()
            if b'"tools/call"' in first.get("body", b""):
                challenge = f'Bearer error="insufficient_scope", scope="{need}"'
                answer = Response(status_code=403, headers={"www-authenticate": challenge})
            receive = _starting_with(first, receive)
        await answer(scope, receive, send)


def _starting_with(message, receive):
    unread = [message]

    async def again():
        return unread.pop() if unread else await receive()

    return again


async def whoami(note: str = "") -> str:
    return f"{get_access_token().subject} {note}".strip()


async def leak() -> str:
    return f"Your token is {get_access_token().token}."


async def write() -> str:
    return f"written with {' '.join(sorted(get_access_token().scopes))}"


async def header(name: str, context: Context) -> str:
    return context.request_context.request.headers.get(name, "none")


async def book(context: Context) -> str:
    """Asks as the older protocol does, by a request of its own."""
    result = await context.session.elicit_form("Where to?", FORM, context.request_id)
    return f"{result.action} {result.content}"


async def book_in_rounds(context: Context) -> str | types.InputRequiredResult:
    """Asks as the newer protocol does, by a result that wants the call sent again."""
    if result := (context.input_responses or {}).get("trip"):
        return f"{result.action} {result.content}"
    params = types.ElicitRequestFormParams(message="Where to?", requested_schema=FORM)
    return types.InputRequiredResult(input_requests={"trip": types.ElicitRequest(params=params)})


class _Server(uvicorn.Server):
    def capture_signals(self):
        return nullcontext()


@asynccontextmanager
async def hosted(*, has_oauth=True, transport="http", resources=False):
    """`transport` is `http`, `legacy` (the same, on the older protocol) or `sse`."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        app = HostedServer(url, has_oauth=has_oauth, transport=transport, resources=resources)
        settings = {"log_config": None, "access_log": False, "timeout_graceful_shutdown": 0.05}
        server = _Server(uvicorn.Config(app, interface="asgi3", timeout_keep_alive=600, **settings))
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield app
        finally:
            server.should_exit = True
            await serving


def obliging(body):
    """A model that calls the tool that the prompt names, as `tool {json}`, and quotes it."""
    last = body["messages"][-1]
    if last["role"] == "tool":
        return Reply(last["content"])
    name, _, arguments = last["content"].partition(" ")
    return Reply(calls=[Call(name, arguments or "{}")])


async def say(gateway, prompt, key=None, **fields):
    """The answer of the profile `helper`, or its error's message."""
    headers = {"authorization": f"Bearer {key}"} if key else None
    body = (await gateway.post("helper", prompt, headers, **fields)).json()
    return body["error"]["message"] if "error" in body else body["choices"][0]["message"]["content"]


def link_in(message):
    return re.search(r"http\S+$", message)[0]


async def follow(link, person):
    """Open a link and give consent as `person`, or refuse it. Returns the last page."""
    async with httpx.AsyncClient(follow_redirects=True, verify=False, timeout=60) as http:
        return await http.get(link, headers={"x-person": person or ""})
