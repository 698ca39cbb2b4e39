"""Azure OpenAI: OpenAI's rules, behind a deployment's path and another header for the key."""

from aiohttp import web

from tests.support.fake_openai import FakeOpenAI
from tests.support.upstream import KEY, require, sse


class FakeAzure(FakeOpenAI):
    def __init__(self, key=KEY, **options):
        super().__init__(key=None, **options)
        self.api_key = key
        self.paths = []

    @property
    def base_url(self):
        return self.url

    def routes(self):
        return [
            web.post("/openai/deployments/{deployment}/chat/completions", self.answer),
            web.post("/openai/deployments/{deployment}/embeddings", self.embed),
        ]

    def check(self, request, body):
        self.paths.append(request.raw_path)
        require(request.headers.get("api-key") == self.api_key, "Invalid subscription key.", 401)
        require(request.query.get("api-version"), "Resource not found", 404)
        require("cache_control" not in str(body), "Unknown parameter: cache_control")
        require("top_k" not in body, "Unrecognized request argument supplied: top_k")
        super().check(request, body)

    def frames(self, reply, body):
        yield sse({"choices": [], "prompt_filter_results": [{"prompt_index": 0}]})
        yield from super().frames(reply, body)
