import json

import pytest
from aiohttp import web

from benchmarks.ports import free_port
from tests.support.fake_ollama import FakeOllama
from tests.support.upstream import Failure, Raw

LAYER = {"status": "pulling [red]ab", "digest": "sha256:ab", "total": 2_000_000}
BEGUN = [{"status": "pulling manifest"}, LAYER, LAYER | {"completed": 2_000_000}]


class PullingOllama(FakeOllama):
    def routes(self):
        return [web.post("/api/pull", self.answer)]

    def check(self, request, body):
        pass


def lines(*updates):
    return Raw("".join(json.dumps(update) + "\n" for update in updates), seed=1)


@pytest.fixture
async def ollama(cli):
    async with PullingOllama() as fake:
        cli.env["OLLAMA_HOST"] = fake.url
        yield fake


@pytest.mark.parametrize(
    ("args", "model"), [((), "qwen3:14b"), (("haiku",), "qwen3:4b"), (("ollama/a:1b",), "a:1b")]
)
async def test_a_tier_or_a_model_is_pulled(cli, ollama, args, model):
    ollama.script(lines(*BEGUN, {"status": "success"}))
    ended = await cli("pull", *args)
    assert (ended.code, ollama.last["model"]) == (0, model)
    assert ended.out.startswith(f"{model} is ready")
    assert "pulling [red]ab" in ended.err
    assert "2.0/2.0 MB" in ended.err


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lines(*BEGUN), "stopped early"),
        (lines({"error": "file does not exist"}), "file does not exist"),
        (Failure(500, "no space left"), "no space left"),
        (Raw("<html>"), "not Ollama's"),
    ],
)
async def test_a_failed_pull_says_why(cli, ollama, step, message):
    ollama.script(step)
    ended = await cli("pull")
    assert (ended.code, ended.out, message in ended.err) == (1, "", True)


async def test_with_ollama_down_it_says_how_to_start_it(cli):
    cli.env["OLLAMA_HOST"] = f"127.0.0.1:{free_port()}"
    assert "Run `ollama serve`" in (await cli("pull")).err
