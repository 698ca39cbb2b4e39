"""What a server does before its first answer. Work is counted here, because times are noisy."""

import asyncio

import pytest

from tests.support.gateway import openai_env
from tests.support.process import serving
from tests.support.upstream import Reply

WATCHER = """
import gc, sys, threading

def note(*words):
    sys.stderr.write(f"watched {' '.join(words)}\\n")

class Imports:
    def find_spec(self, name, path, target=None):
        is_loop = threading.current_thread() is threading.main_thread()
        note("loop" if is_loop else "thread", name)

def on_pass(phase, info):
    if "agentpier.cli.serving" in sys.modules and gc.get_freeze_count() <= frozen:
        note("collector", phase)

frozen = gc.get_freeze_count()
sys.meta_path.insert(0, Imports())
gc.callbacks.append(on_pass)
"""
NOT_NEEDED = {
    *("agentpier.api.routes", "agentpier.library", "agentpier.runners.claude.runner"),
    *("pydantic.v1", "pydantic_settings", "sse_starlette", "markdown_it", "websockets", "rich"),
    *("litellm.main", "mcp", "httpx", "httpx2", "jsonschema", "numpy", "cryptography", "valkey"),
    "opentelemetry.sdk",
}


@pytest.fixture
async def gateway(tmp_path, upstream):
    env = openai_env(upstream) | {"PYTHONPATH": str(tmp_path / "watcher")}
    files = {"watcher/sitecustomize.py": WATCHER}
    async with serving(tmp_path, env=env, files=files) as gateway:
        upstream.script(Reply("Hello"))
        assert (await gateway.chat("gpt-4o")).choices[0].message.content == "Hello"
        yield gateway


def watched(gateway, kind):
    lines = map(str.split, gateway.log.splitlines())
    return {words[2] for words in lines if words[:2] == ["watched", kind]}


async def test_an_answer_and_the_probes_load_no_optional_feature(gateway):
    for probe in ("/healthz", "/readyz"):
        (await gateway.http.get(probe)).raise_for_status()
    loaded = watched(gateway, "loop") | watched(gateway, "thread")
    assert "agentpier.api.chat" in loaded
    assert loaded & NOT_NEEDED == set()


async def test_the_collector_does_not_walk_the_imports(gateway):
    assert not watched(gateway, "collector")


async def test_the_other_routes_load_beside_the_loop_however_many_ask_first(gateway):
    before = watched(gateway, "loop")
    paths = ["/metrics", "/whoami", "/runs", "/keys", "/approvals", "/usage", "/"]
    responses = await asyncio.gather(*map(gateway.http.get, paths))
    assert [response.status_code for response in responses] == [200] * len(paths)
    assert {"agentpier.api.routes", "pydantic.v1"} <= watched(gateway, "thread")
    assert not {name for name in watched(gateway, "loop") - before if "agentpier" in name}
