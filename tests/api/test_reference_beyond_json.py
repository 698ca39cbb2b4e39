"""The reference has the WebSockets and the pages of a sign-in, and is true of them."""

# ruff: noqa: F811

import json
import re

import httpx
from websockets.asyncio.client import connect

from agentpier.api import probes
from agentpier.api.routes import ROUTERS
from tests.api.test_reference import departures, problems, spec_of, tour  # noqa: F401
from tests.support.reference_tour import operations_in

ADMIN = {"authorization": "Bearer made-up-admin-key"}


async def test_no_route_is_missing(start):
    def unnamed(path):
        return re.sub(r"\{.*?\}", "{}", path).replace("v1alpha", "v1beta")

    served = {
        unnamed(f"{method} {route.path}")
        for router in (probes.router, *ROUTERS)
        for route in router.routes
        for method in getattr(route, "methods", {"GET"}) - {"HEAD"}
    }
    documented = set(map(unnamed, operations_in(await spec_of(await start()))))
    assert served - documented == {"GET /openapi.json"}


def documented_socket(spec, path):
    """The example of a client's message, and the schema of the server's."""
    operation = spec["paths"][path]["get"]
    sent = operation["x-websocket"]
    assert problems(spec, sent["schema"], sent["example"]) == []
    return sent["example"], operation["responses"]["101"]["content"]["application/json"]["schema"]


async def test_the_responses_socket(tour):
    spec, url = await spec_of(tour.gateway), tour.gateway.url.replace("http", "ws")
    example, schema = documented_socket(spec, "/v1/responses")
    async with connect(f"{url}/v1/responses", additional_headers=ADMIN, proxy=None) as socket:
        for message, last in [(example, "response.completed"), ({"type": "other"}, "error")]:
            await socket.send(json.dumps(message))
            event = {}
            while event.get("type") != last:
                event = json.loads(await socket.recv())
                assert problems(spec, schema, event) == []


async def test_the_dashboards_socket(tour):
    spec, url = await spec_of(tour.gateway), tour.gateway.url.replace("http", "ws")
    example, schema = documented_socket(spec, "/dashboard/stream")
    for headers, status in [(example["headers"], 401), (ADMIN, 200)]:
        async with connect(f"{url}/dashboard/stream", proxy=None) as socket:
            await socket.send(json.dumps(example | {"headers": headers}))
            head = json.loads(await socket.recv())
        assert head["status"] == status and problems(spec, schema, head) == []


async def test_the_pages_of_a_sign_in(tour):
    spec = await spec_of(tour.gateway)
    link = (await tour.gateway.http.post("/sign-ins", json={"server": "tracker"})).json()["url"]
    async with httpx.AsyncClient(headers={"user-agent": "Mozilla/5.0"}) as browser:
        first = await browser.get(link)
        onward = re.search('href="(.*?)"', first.text)[1].replace("&amp;", "&")
        last = await browser.get(onward, headers={"x-person": "ada"}, follow_redirects=True)
    for path, page in {"/oauth/start/{secret}": first, "/oauth/callback/{server}": last}.items():
        documented = spec["paths"][path]["get"]["responses"][str(page.status_code)]
        assert departures(spec, documented, page, page.content) == []
