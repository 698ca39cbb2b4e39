import json
import subprocess
import sys
from datetime import datetime

import pytest
from msgspec.structs import replace

from agentpier.config.schema import Config
from agentpier.core.parts import Usage
from agentpier.core.request import Request
from agentpier.formats.fitting import fit
from agentpier.providers import catalogue
from agentpier.providers.prices import priced
from agentpier.providers.spec import ProviderSpec
from agentpier.providers.vendors import COMPATIBLE, GATEWAY, VENDORS
from tests.support.anthropic_frames import stream as anthropic_stream
from tests.support.gateway import function
from tests.support.outside import clean_environment
from tests.support.targets import TARGETS, fakes  # noqa: F401
from tests.support.upstream import KEY, Raw, Reply, sse

either_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


async def cost(gateway, model, stream=False):
    """What the call's event says, or None. The run's total must agree."""
    await gateway.chat(model, stream=stream)
    call, run = (gateway.events_of(f"agent.{end}")[-1] for end in ("llm.end", "message.complete"))
    assert ("cost_usd" in call, call.get("cost_usd")) == ("cost_usd" in run, run.get("cost_usd"))
    return call.get("cost_usd")


def usd(**millionths):
    return pytest.approx(sum(millionths.values()) / 1e6)


@either_way
@pytest.mark.parametrize("name", ["openai", "responses", "anthropic", "google", "azure", "bedrock"])
async def test_a_cache_read_has_its_own_rate(start, fakes, name, stream):  # noqa: F811
    target = TARGETS[name]
    (await fakes.serve(target)).script(Reply("Hi", input_tokens=1000, cached_tokens=900))
    gateway = await start({"providers": fakes.providers})
    facts = catalogue.listed(
        target.provider.replace("google", "gemini"), target.model.split("/")[1]
    )
    assert facts["cache_read_input_token_cost"] < facts["input_cost_per_token"]
    assert await cost(gateway, target.model, stream) == pytest.approx(
        100 * facts["input_cost_per_token"]
        + 900 * facts["cache_read_input_token_cost"]
        + 5 * facts["output_cost_per_token"]
    )


@either_way
async def test_each_kind_of_cached_token_is_priced_once(start, fakes, stream):  # noqa: F811
    usage = {
        "input_tokens": 10,
        "cache_read_input_tokens": 100,
        "cache_creation_input_tokens": 20,
        "cache_creation": {"ephemeral_5m_input_tokens": 12, "ephemeral_1h_input_tokens": 8},
        "output_tokens": 5,
    }
    whole = {"content": [], "stop_reason": "end_turn", "usage": usage}
    fake = await fakes.serve(TARGETS["anthropic"])
    fake.default = Raw(anthropic_stream(usage=usage) if stream else whole)
    prices = {"anthropic/claude-own": {"input": 2, "output": 7, "cache_read": 1, "cache_write": 3}}
    gateway = await start({"providers": fakes.providers, "prices": prices})
    listed = usd(fresh=10, read=100 * 0.1, five_minutes=12 * 1.25, one_hour=8 * 2, output=5 * 5)
    assert await cost(gateway, "claude-haiku-4-5", stream) == listed
    own = usd(fresh=10 * 2, read=100, written=20 * 3, output=5 * 7)
    assert await cost(gateway, "claude-own", stream) == own


async def test_a_long_prompt_moves_the_whole_call_to_the_higher_tier(start, fakes):  # noqa: F811
    fake, model = await fakes.serve(TARGETS["google"]), "gemini-3.1-pro-preview"
    gateway = await start({"providers": fakes.providers})
    fake.script(*(Reply("Hi", input_tokens=n, cached_tokens=1000) for n in (200_000, 200_001)))
    assert await cost(gateway, model) == usd(fresh=199_000 * 2, read=1000 * 0.2, output=5 * 12)
    assert await cost(gateway, model) == usd(fresh=199_001 * 4, read=1000 * 0.4, output=5 * 18)


def chat_answer(stream, details=None, **fields):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15, **(details or {})}
    said = {"delta" if stream else "message": {"role": "assistant", "content": "Hi"}}
    body = {"id": "1", "choices": [{"index": 0, "finish_reason": "stop", **said}], **fields}
    if not stream:
        return Raw(body | {"usage": usage})
    return Raw(sse(body) + sse(body | {"choices": [], "usage": usage}) + b"data: [DONE]\n\n")


def responses_answer(stream, **fields):
    usage = {"input_tokens": 10, "output_tokens": 5}
    body = {"status": "completed", "output": [], "usage": usage, **fields}
    return Raw(sse({"type": "response.completed", "response": body}) if stream else body)


def gemini_answer(stream, **usage):
    body = {
        "candidates": [{"content": {"parts": [{"text": "Hi"}]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 5, **usage},
    }
    return Raw(sse(body) if stream else body)


@either_way
@pytest.mark.parametrize(
    ("name", "model", "answer", "field", "tier", "input", "output"),
    [
        ("openai", "gpt-5.4", chat_answer, "service_tier", "flex", 1.25, 7.5),
        ("openai", "gpt-5.4", chat_answer, "service_tier", "priority", 5, 30),
        ("openai", "gpt-5.4", chat_answer, "service_tier", "fast", 5, 30),
        ("openai", "gpt-5.4", chat_answer, "service_tier", "default", 2.5, 15),
        ("responses", "gpt-5.3-codex", responses_answer, "service_tier", "priority", 3.5, 28),
        ("google", "gemini-3.1-pro-preview", gemini_answer, "serviceTier", "flex", 1, 6),
        ("azure", "azure/gpt-4.1", chat_answer, "service_tier", "priority", 3.5, 14),
    ],
)
async def test_the_service_tier_that_served_sets_the_price(
    start,
    fakes,  # noqa: F811
    stream,
    name,
    model,
    answer,
    field,
    tier,
    input,
    output,
):
    (await fakes.serve(TARGETS[name])).script(answer(stream, **{field: tier}))
    gateway = await start({"providers": fakes.providers})
    assert await cost(gateway, model, stream) == usd(input=10 * input, output=5 * output)


def test_a_rate_that_a_service_tier_leaves_out_is_scaled_and_own_prices_have_no_tiers():
    spec = ProviderSpec(name="openai", wire="openai", vendor=VENDORS["openai"], endpoints=())
    usage = Usage(300_000, 5, service_tier="priority")
    assert "input_cost_per_token_above_272k_tokens_priority" not in catalogue.entry("gpt-5.4")
    listed = catalogue.describe(spec, "gpt-5.4", Config())
    assert listed.cost(usage) == usd(input=300_000 * 5 * 2, output=5 * 22.5 * 2)
    config = Config.model_validate({"prices": {"gpt-5.4": {"input": 1, "output": 2}}})
    assert catalogue.describe(spec, "gpt-5.4", config).cost(usage) == usd(input=300_000, output=10)


@either_way
async def test_claudes_fast_mode_and_region_multiply_the_price(start, fakes, stream):  # noqa: F811
    fake = await fakes.serve(TARGETS["anthropic"])
    gateway = await start({"providers": fakes.providers})
    for speed, geo, factor in [("standard", "global", 1), ("fast", None, 2), ("fast", "us", 2.2)]:
        usage = {"input_tokens": 10, "output_tokens": 5, "speed": speed, "inference_geo": geo}
        whole = {"content": [], "stop_reason": "end_turn", "usage": usage}
        fake.script(Raw(anthropic_stream(usage=usage) if stream else whole))
        assert await cost(gateway, "claude-opus-5-5", stream) == usd(all=(40 + 100) * factor)


async def test_audio_and_made_images_have_their_own_rates(start, fakes):  # noqa: F811
    def shares(**counts):
        return [{"modality": name, "tokenCount": count} for name, count in counts.items()]

    heard, spoken = {"audio_tokens": 6}, {"audio_tokens": 4}
    details = {"prompt_tokens_details": heard, "completion_tokens_details": spoken}
    (await fakes.serve(TARGETS["openai"])).script(chat_answer(False, details))
    (await fakes.serve(TARGETS["google"])).script(
        gemini_answer(False, candidatesTokensDetails=shares(IMAGE=4)),
        gemini_answer(
            False,
            promptTokensDetails=shares(TEXT=2, AUDIO=8),
            cachedContentTokenCount=3,
            cacheTokensDetails=shares(AUDIO=3),
        ),
    )
    gateway = await start({"providers": fakes.providers})
    expected = {
        "gpt-audio": usd(read=4 * 2.5, heard=6 * 32, written=10, spoken=4 * 64),
        "gemini-2.5-flash-image": usd(read=10 * 0.3, written=2.5, drawn=4 * 30),
        "gemini-2.5-flash": usd(read=2 * 0.3, heard=5, cached=3 * 0.1, written=5 * 2.5),
    }
    assert {model: await cost(gateway, model) for model in expected} == expected


def test_every_entry_of_the_catalogue_can_be_priced():
    spec = ProviderSpec(name="gateway", wire="openai", vendor=GATEWAY, endpoints=())
    config, usage = Config(), Usage(10, 5, service_tier="priority", media={"audio_input": 5})
    for name in catalogue.entries():
        assert (catalogue.describe(spec, name, config).cost(usage) or 0) >= 0, name


def test_tiers_that_are_listed_as_ranges_count_too():
    entry = catalogue.entry("dashscope/qwen3-max")
    vendor = replace(COMPATIBLE, catalogue="dashscope")
    spec = ProviderSpec(name="dashscope", wire="litellm", vendor=vendor, endpoints=())
    model = catalogue.describe(spec, "qwen3-max", Config())
    assert len(entry["tiered_pricing"]) > 1
    for tier in entry["tiered_pricing"]:
        tokens = int(tier["range"][1])
        expected = tokens * tier["input_cost_per_token"] + 5 * tier["output_cost_per_token"]
        assert model.cost(Usage(tokens, 5)) == pytest.approx(expected)


async def test_own_prices_win_local_is_free_and_unknown_is_absent(start, upstream):
    upstream.default = Reply("Hi", cached_tokens=4)
    section = {"base_url": upstream.base_url, "api_key": KEY}
    providers = {"openai": section, "lab": section, "desk": section | {"local": True}}
    price = {"input": 1, "output": 3}
    prices = {"openai/gpt-4o": price, "lab/priced": price, "desk/metered": price}
    gateway = await start({"providers": providers, "prices": prices})
    for model in prices:
        assert await cost(gateway, model) == usd(input=10, output=15)
    assert await cost(gateway, "desk/gpt-4o") == 0
    for model in ("lab/unpriced", "lab/gpt-4o", "gpt-99"):
        assert await cost(gateway, model) is None


@pytest.mark.parametrize(
    ("provider", "unknown", "tier"),
    [
        ("anthropic", "claude-sonnet-99", 1),
        ("anthropic", "claude-haiku-99", 2),
        ("openai", "gpt-99", 1),
        ("google", "gemini-99-flash", 1),
    ],
)
def test_an_unknown_model_is_like_the_newest_of_its_family(provider, unknown, tier):
    vendor = VENDORS[provider]
    spec = ProviderSpec(name=provider, wire=vendor.wire, vendor=vendor, endpoints=())
    new, newest = (catalogue.describe(spec, m, Config()) for m in (unknown, vendor.tiers[tier]))
    assert new.supports("reasoning")
    own = catalogue.listed(vendor.catalogue, vendor.tiers[tier])
    assert {k: v for k, v in own.items() if "supports" in k}.items() <= new.facts.items()
    assert newest.rates
    assert bool(new.rates) == new.facts.get("is_price_estimated", False) == ("claude" in unknown)


def test_a_new_claude_costs_as_much_as_the_dearest_of_its_line_that_is_still_sold():
    spec = ProviderSpec(name="a", wire="anthropic", vendor=VENDORS["anthropic"], endpoints=())

    def cost(model):
        return catalogue.describe(spec, model, Config()).cost(Usage(1000, 1000))

    line = [name for name in catalogue.live_models("anthropic") if name.startswith("claude-opus")]
    assert cost("claude-opus-99") == max(map(cost, line))
    assert cost("claude-ballad-1") is None


def test_a_listed_cache_price_of_zero_is_free():
    prices = {"input_cost_per_token": 1, "cache_read_input_token_cost": 0}
    assert priced("m", {}, prices).cost(Usage(10, cached_tokens=6, cache_write_tokens=1)) == 4


def test_azures_name_for_an_old_model_is_not_taken_for_a_new_one():
    spec = ProviderSpec(name="lab", wire="openai", vendor=COMPATIBLE, endpoints=())
    assert not catalogue.describe(spec, "gpt-35-turbo", Config()).supports("reasoning")


async def test_a_model_newer_than_the_catalogue_gets_the_newest_rules(start, fakes):  # noqa: F811
    fake = await fakes.serve(TARGETS["openai"])
    gateway = await start({"providers": fakes.providers})
    fake.default = Reply("Hi")
    for model in ("gpt-7", "gpt-10"):
        await gateway.chat(model, temperature=0.2, max_tokens=50)
        assert (fake.last["max_completion_tokens"], "temperature" in fake.last) == (50, False)
        await gateway.chat(model, tools=[function("clock")], reasoning_effort="low")
        assert fake.paths[-1] == "/v1/responses", model


def run_python(script, directory, **variables):
    environment = clean_environment(directory, **variables)
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


START = """
import asyncio, json, sys

attempts = []

def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        attempts.append(repr(arguments))
        raise OSError("There is no network in this test.")

sys.addaudithook(watch)
from agentpier import create_app

async def main():
    app = create_app()
    async with app.router.lifespan_context(app):
        await asyncio.sleep(0.2)  # Time for anything that was started in the background.

asyncio.run(main())
print(json.dumps({"attempts": attempts, "has_litellm": "litellm" in sys.modules}))
"""


def test_starting_needs_neither_the_network_nor_litellm(tmp_path):
    (tmp_path / "agentpier.yaml").write_text("providers: {cohere: {api_key: made-up}}")
    keys = {vendor.key_variables[0]: KEY for vendor in VENDORS.values() if vendor.key_variables}
    assert run_python(START, tmp_path, **keys) == {"attempts": [], "has_litellm": False}


LOAD = """
import json, time, tracemalloc
from agentpier.providers import catalogue

began = time.process_time()
catalogue.listed("openai", "gpt-4o")
seconds = time.process_time() - began
catalogue.entries.cache_clear()
tracemalloc.start()
catalogue.listed("openai", "gpt-4o")
print(json.dumps([seconds, tracemalloc.get_traced_memory()[1] / 1e6, len(catalogue.entries())]))
"""


def test_the_catalogue_is_small_and_quick_to_load(tmp_path):
    cpu_seconds, peak_megabytes, models = run_python(LOAD, tmp_path)
    assert models > 1000
    assert cpu_seconds < 0.1
    assert peak_megabytes < 15


@pytest.mark.parametrize(
    ("moment", "share"),
    [
        ("2027-01-04T02:00Z", 1),  # A Monday.
        ("2027-01-04T00:59Z", 0.5),
        ("2027-01-04T23:59Z", 0.5),
        ("2027-01-03T02:00Z", 0.5),
    ],
)
def test_off_peak_hours_have_their_own_rates(monkeypatch, moment, share):
    now = datetime.fromisoformat(moment).utctimetuple()
    monkeypatch.setattr("time.gmtime", lambda: now)
    entry = catalogue.entry("deepseek-flash")
    cost = priced("deepseek-flash", {}, entry).cost(Usage(1000))
    assert cost == pytest.approx(1000 * entry["input_cost_per_token"] * share)


@pytest.mark.parametrize(
    ("vendor", "model", "wire", "kept"),
    [("google", "gemini-2.5-pro", "google", 5), ("openai", "gpt-4o", "openai-responses", 9)],
)
def test_stop_sequences_are_trimmed_unless_we_apply_them(vendor, model, wire, kept):
    spec = ProviderSpec(name=vendor, wire=wire, vendor=VENDORS[vendor], endpoints=())
    request = Request(messages=[], params={"stop": list("123456789")})
    fitted = fit(request, catalogue.describe(spec, model, Config()), vendor, wire, set())
    assert len(fitted.params["stop"]) == kept
