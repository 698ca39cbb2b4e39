"""The tool of `tool_server` behind OAuth, and over stdio.

`python -m benchmarks.other_tool_servers PORT` signs anybody in at once. Without a port, it
answers on stdio with as little work as it can, so that its own time hardly counts.
"""

import json
import sys
from typing import Any

_TOOLS = [{"name": "add", "inputSchema": {"type": "object"}}]
TOKEN = "made-up-access-token"


def serve_stdio() -> None:
    for line in sys.stdin:
        request = json.loads(line)
        answer: dict[str, Any] = {"error": {"code": -32601, "message": "No such method."}}
        match request.get("method"):
            case "initialize":
                info = {"name": "sums", "version": "1"}
                hello = {"capabilities": {"tools": {}}, "serverInfo": info}
                answer = {"result": hello | {"protocolVersion": "2025-11-25"}}
            case "tools/list":
                answer = {"result": {"tools": _TOOLS}}
            case "tools/call":
                text = str(sum(request["params"]["arguments"].values()))
                answer = {"result": {"content": [{"type": "text", "text": text}]}}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | answer), flush=True)


def serve_with_oauth(port: int) -> None:
    import uvicorn
    from mcp.server import MCPServer
    from starlette.requests import Request
    from starlette.responses import JSONResponse, RedirectResponse, Response
    from starlette.types import ASGIApp, Receive, Scope, Send

    from benchmarks.processes import LOOPBACK
    from benchmarks.tool_server import add

    server, url = MCPServer("sums", log_level="WARNING"), f"http://{LOOPBACK}:{port}"
    server.add_tool(add, structured_output=False)
    tools = server.streamable_http_app(json_response=True)
    documents = {
        "/.well-known/oauth-protected-resource/mcp": {
            "resource": f"{url}/mcp",
            "authorization_servers": [url],
        },
        "/.well-known/oauth-authorization-server": {
            "issuer": url,
            "authorization_endpoint": f"{url}/authorize",
            "token_endpoint": f"{url}/token",
            "code_challenge_methods_supported": ["S256"],
        },
        "/token": {"access_token": TOKEN, "token_type": "bearer", "expires_in": 3600},
    }

    def answerer(request: Request) -> ASGIApp:
        if document := documents.get(request.scope["path"]):
            return JSONResponse(document)
        if back := request.query_params.get("redirect_uri"):
            return RedirectResponse(f"{back}?code=1&state={request.query_params['state']}")
        is_signed_in = request.headers.get("authorization") == f"Bearer {TOKEN}"
        return tools if is_signed_in else Response(None, 401, {"www-authenticate": "Bearer"})

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        await (answerer(Request(scope)) if scope["type"] == "http" else tools)(scope, receive, send)

    uvicorn.run(app, host=LOOPBACK, port=port, log_level="warning")


if __name__ == "__main__":
    serve_with_oauth(int(sys.argv[1])) if sys.argv[1:] else serve_stdio()
