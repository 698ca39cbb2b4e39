"""One model for each way that the gateway has of reaching a provider, and a fake to serve it."""

from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial

import pytest

from tests.support.fake_anthropic import FakeAnthropic
from tests.support.fake_azure import FakeAzure
from tests.support.fake_bedrock import OPTIONS, FakeBedrock
from tests.support.fake_cohere import FakeCohere
from tests.support.fake_gemini import FakeGemini
from tests.support.fake_ollama import FakeOllama
from tests.support.fake_openai import FakeOpenAI
from tests.support.fake_responses import FakeResponses
from tests.support.upstream import KEY


@dataclass
class Target:
    model: str
    api: str
    """The format of the requests that its fake receives."""
    fake: type
    section: dict = field(default_factory=lambda: {"api_key": KEY})

    @property
    def provider(self):
        return self.model.partition("/")[0]


TARGETS = {
    "openai": Target("openai/gpt-5.2", "chat", FakeResponses),
    "responses": Target("openai/gpt-5.3-codex", "responses", FakeResponses),
    "anthropic": Target("anthropic/claude-haiku-5-5", "messages", FakeAnthropic),
    "google": Target("google/gemini-3.5-flash", "gemini", FakeGemini),
    "ollama": Target("ollama/qwen3:4b", "ollama", FakeOllama, {}),
    "groq": Target("groq/openai/gpt-oss-20b", "chat", partial(FakeOpenAI, "groq")),
    "mistral": Target("mistral/mistral-small-latest", "chat", partial(FakeOpenAI, "mistral")),
    "xai": Target("xai/grok-4.3", "chat", partial(FakeOpenAI, "xai")),
    "deepseek": Target("deepseek/deepseek-flash", "chat", partial(FakeOpenAI, "deepseek")),
    "openrouter": Target("openrouter/openai/gpt-6.2-sol", "chat", partial(FakeOpenAI, "router")),
    "azure": Target(
        "azure/gpt-4o",
        "chat",
        FakeAzure,
        {"wire": "litellm", "api_key": KEY, "options": {"api_version": "2024-10-21"}},
    ),
    "bedrock": Target(
        "bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0",
        "converse",
        FakeBedrock,
        {"wire": "litellm", "options": OPTIONS},
    ),
    "cohere": Target(
        "cohere/command-a-03-2025", "cohere", FakeCohere, {"wire": "litellm", "api_key": KEY}
    ),
}
ONE_PER_WIRE = ("openai", "responses", "anthropic", "google", "ollama", "bedrock")


class Fakes:
    """`await fakes.serve(target)` starts a provider's fake, once, and adds it to `providers`."""

    def __init__(self, stack):
        self.providers = {}
        self.running = {}
        self._stack = stack

    async def serve(self, target):
        if (name := target.provider) not in self.running:
            fake = self.running[name] = await self._stack.enter_async_context(target.fake())
            self.providers[name] = {"base_url": fake.base_url, "retries": 0, **target.section}
        return self.running[name]


@pytest.fixture
async def fakes(monkeypatch):
    """Fails the test if a fake had to refuse a request, even one that the gateway then mended."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    async with AsyncExitStack() as stack:
        yield (fakes := Fakes(stack))
    refusals = [refusal for fake in fakes.running.values() for refusal in fake.refusals]
    assert not refusals, refusals
