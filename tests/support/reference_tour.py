"""Sends the example of each route in /openapi.json to a gateway that has something to show."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

from tests.support.fake_tasks import FakeTasks, wav
from tests.support.gateway import eventually, openai_env
from tests.support.hosted_mcp import follow, hosted
from tests.support.mcp_caller import McpCaller
from tests.support.upstream import Call, Reply

TEAM = {"authorization": "Bearer made-up-team-key"}
SHOP = '''
from agentpier import tool

@tool
def refund(order: int, amount: float) -> str:
    """Give money back."""
    return f"Refunded {amount:g} on {order}"
'''


def operations_in(spec):
    """By `METHOD /path`, with each DELETE last, since the others read what it removes."""
    found = {f"{m.upper()} {p}": o for p, all in spec["paths"].items() for m, o in all.items()}
    return dict(sorted(found.items(), key=lambda item: item[0].startswith("DELETE")))


def example_request(route, operation, **replaced):
    """The arguments for httpx."""
    method, path = route.split()
    given = {"path": {}, "query": {}, "header": {}}
    for parameter in operation.get("parameters", []):
        if (value := replaced.get(parameter["name"], parameter.get("example"))) is not None:
            given[parameter["in"]][parameter["name"]] = value
    request = {"method": method, "url": path.format(**given["path"])}
    request |= {"params": given["query"], "headers": given["header"]}
    for media, body in operation.get("requestBody", {}).get("content", {}).items():
        fields = body["example"] | replaced.get("body", {})
        if media == "application/json":
            return request | {"json": fields}
        files = {name: (text[1:], wav(0.01)) for name, text in fields.items() if text[0] == "@"}
        request |= {"files": files, "data": {n: t for n, t in fields.items() if n not in files}}
    return request


def _clerk(body):
    if body.get("tools") and body["messages"][-1]["role"] == "user":
        return Reply(calls=[Call("refund", '{"order": 7, "amount": 25}')])
    return Reply("Paris.")


class Tour:
    def __init__(self, gateway, open_gateway):
        self.gateway = gateway
        self._open_gateway = open_gateway
        self._waiting = []

    async def visit(self, route, operation, **replaced):
        """The response, and its body. Of a stream that has no end, that is the first event."""
        gateway = self._open_gateway if route == "POST /admin-key" else self.gateway
        request = example_request(route, operation, **await self._prepare(route), **replaced)
        async with gateway.http.stream(**request) as response:
            if route not in ("GET /events", "GET /mcp/{profile}"):
                return response, await response.aread()
            async for line in response.aiter_lines():
                if line.startswith("data: "):
                    return response, f"{line}\n\n".encode()
        raise AssertionError(f"{route} sent no event.")

    async def aclose(self):
        for task in self._waiting:
            task.cancel()
        await asyncio.gather(*self._waiting, return_exceptions=True)

    async def _prepare(self, route):
        """Makes what the route needs, and gives the values that stand in for the example's."""
        path, http = route.split()[1], self.gateway.http
        if path.startswith("/v1/responses/{id}") or path == "/runs/{id}/answer":
            body = {"model": "gpt-4o", "input": "Hi", "background": True, "stream": True}
            done = await http.post("/v1/responses", json=body)
            prefix = "run" if path.startswith("/runs") else "resp"
            return {"id": done.headers["x-agentpier-run-id"].replace("run", prefix, 1)}
        if path == "/runs/{id}":
            return {"id": (await self.gateway.post("gpt-4o")).headers["x-agentpier-run-id"]}
        if path.startswith(("/approvals", "/runs/{id}/")):
            call = await self._waiting_call()
            return {"id": call["run_id" if path.startswith("/runs") else "id"]}
        if route == "GET /sign-ins":
            link = await http.post("/sign-ins", json={"server": "tracker"})
            await follow(link.json()["url"], "ada")
        if route == "GET /mcp/{profile}":
            session = (await McpCaller(self.gateway, "shop").connect()).headers["mcp-session-id"]
            return {"mcp-session-id": f"{session.partition('.')[0]}.other-tools"}
        if path == "/admin-key":
            return {"body": {"directory": str(self._open_gateway.directory)}}
        return {}

    async def _waiting_call(self):
        async def calls():
            return (await self.gateway.http.get("/approvals")).json()["data"]

        if not await calls():
            self._waiting.append(asyncio.create_task(self.gateway.post("shop", "Refund order 7.")))
        return (await eventually(calls))[0]


@asynccontextmanager
async def touring(start):
    async with AsyncExitStack() as stack:
        upstream = await stack.enter_async_context(FakeTasks())
        cohere = await stack.enter_async_context(FakeTasks(vendor="cohere"))
        tracker = await stack.enter_async_context(hosted())
        upstream.default = _clerk
        config = {
            "providers": {"cohere": {"base_url": cohere.base_url, "api_key": cohere.key}},
            "python_tools": ["shop.py"],
            "mcp_servers": {"tracker": {"url": tracker.url, "auth": "oauth"}},
            "profiles": {"shop": {"model": "gpt-4o", "tools": ["shop.*"], "approve": ["shop.*"]}},
            "keys": {"team": {"key": "made-up-team-key", "budget_usd": 50, "rpm": 600}},
            "webhooks": {"chat": {"url": upstream.base_url, "events": ["key.budget.reached"]}},
        }
        env = openai_env(upstream) | {"AP_API_KEY": "made-up-admin-key"}
        gateway = await start(config, env, {"shop.py": SHOP})
        tour = Tour(gateway, await start(env={"AP_RUNNER": "mock"}))
        stack.push_async_callback(tour.aclose)
        yield tour
