"""One config, served by LiteLLM's own router and, once imported, by the gateway."""

import asyncio
import json
import sys

from tests.support.fake_anthropic import FakeAnthropic
from tests.support.fake_azure import FakeAzure
from tests.support.fake_gemini import FakeGemini
from tests.support.fake_openai import FakeOpenAI
from tests.support.outside import clean_environment
from tests.support.upstream import KEY, Failure, Reply

ROUTER = """
import json, sys
from agentpier.providers.litellm.library import litellm

config = json.load(open("config.yaml"))
router = litellm.Router(config["model_list"], **config["router_settings"])
for name in sys.argv[1:]:
    router.completion(name, [{"role": "user", "content": "Hi"}])
"""
NAMES = ["own", "claude", "flash", "azure", "box/any/model", "shaky", "old"]


def model(name, model, url, **params):
    params = {"model": model, "api_base": url, "api_key": "os.environ/SOME_KEY", **params}
    return {"model_name": name, "litellm_params": params}


async def python(folder, *arguments):
    env = clean_environment(folder, SOME_KEY=KEY)
    process = await asyncio.create_subprocess_exec(sys.executable, *arguments, cwd=folder, env=env)
    assert await process.wait() == 0


async def test_each_name_reaches_the_same_upstreams(start, tmp_path):
    calls = []

    def noting(name, step):
        def note(body):
            calls.append((name, body.get("model") if name != "azure" else None, body.get("seed")))
            return step

        return note

    async with (
        FakeOpenAI() as box,
        FakeOpenAI() as down,
        FakeAnthropic() as claude,
        FakeGemini() as gemini,
        FakeAzure() as azure,
    ):
        fakes = {"box": box, "down": down, "claude": claude, "gemini": gemini, "azure": azure}
        for name, fake in fakes.items():
            fake.default = noting(name, Failure(500) if fake is down else Reply("Hello"))
        models = [
            model("own", "hosted_vllm/org/big", box.base_url, seed=7, weight=1),
            model("own", "hosted_vllm/org/never", box.base_url, seed=7, weight=0),
            model("claude", "anthropic/claude-sonnet-4-5", claude.base_url),
            model("flash", "gemini/gemini-2.5-flash", f"{gemini.base_url}/v1beta"),
            model("azure", "azure/gpt-4o", azure.base_url, api_version="2024-10-21"),
            model("box/*", "openai/*", box.base_url),
            model("shaky", "openai/first", down.base_url),
            model("shakier", "openai/second", down.base_url),
        ]
        settings = {
            "num_retries": 0,
            "disable_cooldowns": True,
            "fallbacks": [{"shaky": ["shakier"]}, {"shakier": ["claude"]}],
            "model_group_alias": {"old": "own"},
        }
        original = {"model_list": models, "router_settings": settings}
        (tmp_path / "config.yaml").write_text(json.dumps(original))
        await python(tmp_path, "-c", ROUTER, *NAMES)
        before, calls[:] = calls[:], []

        await python(tmp_path, "-m", "agentpier", "import", "config.yaml")
        files = {"agentpier.yaml": (tmp_path / "agentpier.yaml").read_text()}
        gateway = await start(env={"SOME_KEY": KEY}, files=files)
        for name in NAMES:
            assert (await gateway.chat(name)).choices[0].message.content == "Hello"
    assert calls == before and len(calls) == len(NAMES) + 2
    assert [fake.refusals for fake in fakes.values()] == [[]] * len(fakes)
