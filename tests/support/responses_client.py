"""Plain clients of `/v1/responses`, for tests that look at the very events."""

import json
from contextlib import asynccontextmanager

from websockets.asyncio.client import connect

LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "error")


def events_in(response):
    assert response.status_code == 200, response.text
    return [json.loads(line[6:]) for line in response.text.splitlines() if line[:6] == "data: "]


def dropped_in(response):
    return set(filter(None, response.headers.get("x-agentpier-dropped-params", "").split(", ")))


async def output_of(gateway, stream=False, **body):
    """A response's items. In a stream, they are those that its events finish."""
    body = {"model": "it", "input": "Hi", "stream": stream} | body
    response = await gateway.http.post("/v1/responses", json=body)
    assert response.status_code == 200, response.text
    if not stream:
        return response.json()["output"]
    events = events_in(response)
    items = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    assert items == events[-1]["response"]["output"]
    return items


class Socket:
    def __init__(self, connection):
        self.connection = connection

    async def send(self, **fields):
        event = {"type": "response.create", "model": "it", "input": "Hi", "store": False}
        await self.connection.send(json.dumps(event | fields))

    async def events(self):
        """Those of the next response."""
        events = [json.loads(await self.connection.recv())]
        while events[-1]["type"] not in LAST_EVENTS:
            events.append(json.loads(await self.connection.recv()))
        return events

    async def ask(self, **fields):
        """The last event of the answer."""
        await self.send(**fields)
        return (await self.events())[-1]


@asynccontextmanager
async def socket_to(gateway, key=None, **options):
    headers = {"authorization": f"Bearer {key}" if key else gateway.http.headers["authorization"]}
    url = f"{gateway.url.replace('http', 'ws')}/v1/responses"
    async with connect(url, additional_headers=headers, proxy=None, **options) as connection:
        yield Socket(connection)
