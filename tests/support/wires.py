"""Each wire that we parse ourselves, and each dialect, for tests that go through them all."""

import json
from dataclasses import dataclass

from tests.support.fake_anthropic import FakeAnthropic
from tests.support.fake_gemini import FakeGemini
from tests.support.fake_ollama import FakeOllama
from tests.support.fake_openai import FakeOpenAI
from tests.support.fake_responses import FakeResponses
from tests.support.gateway import user
from tests.support.upstream import KEY

WIRES = {
    "openai": (FakeOpenAI, "gpt-4o"),
    "openai-responses": (FakeResponses, "gpt-5"),
    "anthropic": (FakeAnthropic, "claude-haiku-4-5"),
    "google": (FakeGemini, "gemini-2.5-flash"),
    "ollama": (FakeOllama, "qwen3:4b"),
}


def config_for(wire, fake, **profile):
    """A config whose profile `it` calls `fake`, once."""
    provider = {"wire": wire, "base_url": fake.base_url, "api_key": KEY, "retries": 0}
    return {
        "providers": {"fake": provider},
        "profiles": {"it": {"provider": "fake", "model": WIRES[wire][1], **profile}},
    }


@dataclass(frozen=True)
class Dialect:
    path: str
    prompt: dict
    last_events: tuple[str, ...]
    """The types that may end a stream that went well."""

    async def post(self, gateway, **fields):
        return await gateway.http.post(self.path, json={"model": "it", **self.prompt, **fields})

    def error_of(self, response):
        """The error in a body or a last frame. Without one, the answer must be whole."""
        if not response.headers["content-type"].startswith("text/event-stream"):
            return response.json().get("error")
        lines = response.content.splitlines()
        data = [line[6:] for line in lines if line.startswith(b"data: ")]
        *_, last = [json.loads(each) for each in data if each != b"[DONE]"]
        if error := last.get("error") or last.get("response", {}).get("error"):
            return error
        assert data[-1] == b"[DONE]" or last["type"] in self.last_events
        return None


DIALECTS = [
    Dialect("/v1/chat/completions", {"messages": user("Hi")}, ()),
    Dialect("/v1/responses", {"input": "Hi"}, ("response.completed", "response.incomplete")),
    Dialect("/v1/messages", {"messages": user("Hi"), "max_tokens": 4096}, ("message_stop",)),
]
