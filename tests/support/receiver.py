"""A webhook's receiver, which checks signatures with the standard's own library."""

from typing import NamedTuple

from aiohttp import web
from standardwebhooks import Webhook

from tests.support.gateway import eventually
from tests.support.upstream import FakeUpstream

SECRET = "whsec_" + "c2VjcmV0" * 4


class Posted(NamedTuple):
    headers: dict
    body: bytes

    @property
    def id(self):
        return self.headers["webhook-id"]

    def verified(self, secret=SECRET):
        return Webhook(secret).verify(self.body, self.headers)


class Receiver(FakeUpstream):
    """Answers with each of `statuses` in turn, and then with `status`."""

    def __init__(self, *statuses, status=200):
        super().__init__()
        self.statuses, self.status, self.headers = list(statuses), status, {}
        self.posts = []

    def routes(self):
        return [web.post("/hook/{token}", self.receive)]

    def config(self, **fields):
        return {"url": f"{self.url}/hook/hush", "secret": SECRET, **fields}

    async def receive(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.posts.append(Posted(headers, await request.read()))
        status = self.statuses.pop(0) if self.statuses else self.status
        return web.Response(status=status, headers=self.headers)

    async def got(self, count=1):
        await eventually(lambda: len(self.posts) >= count)
        return self.posts
