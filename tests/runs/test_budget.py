"""A budget that is short: lower limits, waits, and how much of it a coding agent can use."""

# ruff: noqa: F811

import asyncio

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from agentpier.config.schema import KeyConfig
from agentpier.core.errors import UpstreamError
from agentpier.core.messages import Message, Reasoning, Text
from agentpier.core.models import ModelInfo, TokenPrices, estimate_prompt
from agentpier.core.parts import Usage
from agentpier.core.request import Caller, Request
from agentpier.core.run import Run
from agentpier.runs import budget
from agentpier.runs.known_prompts import Fingerprint, KnownPrompts
from tests.support.claude import ask_as_client
from tests.support.fake_anthropic import FakeAnthropic
from tests.support.gateway import eventually, user
from tests.support.team import Team, config, env, server, team_with  # noqa: F401
from tests.support.upstream import KEY, Call, Reply

TEAM = {"authorization": "Bearer team-key"}
SONNET, OPUS, OLD = "claude-sonnet-5-5", "claude-opus-5-5", "claude-haiku-4-5"
TOOL_END = "agent.tool.end"
LOWERED = "x-agentpier-max-tokens"
TOOLS = '''
import agentpier

@agentpier.tool
def write(size: int) -> str:
    """Write something down."""
    return "word " * size
'''
local_only = pytest.mark.parametrize("server", ["local"], indirect=True)
valkey_only = pytest.mark.parametrize("server", ["valkey"], indirect=True)


class Counting(FakeAnthropic):
    count = None
    """Without one it cannot count a prompt in advance, like most providers."""

    async def count_tokens(self, request):
        return web.json_response({"input_tokens": self.count}, status=200 if self.count else 404)


@pytest.fixture
async def anthropic():
    async with Counting() as fake:
        fake.default = Reply("Hello.")
        yield fake


@pytest.fixture
def on_anthropic(start, anthropic):
    async def on_anthropic(usd):
        settings = config(budget_usd=usd)
        settings["providers"] = {"anthropic": {"base_url": anthropic.url, "api_key": KEY}}
        return await start(settings)

    return on_anthropic


async def ask(gateway, model, messages=None, **fields):
    body = {"model": model, "max_tokens": 128_000, "messages": messages or user("hi"), **fields}
    return await gateway.http.post("/v1/messages", json=body, headers=TEAM)


@pytest.fixture
def held_back(upstream):
    """Answers to the prompt `Hold` come only once this event is set."""
    go_on, play = asyncio.Event(), upstream._play

    async def play_later(step, request, body):
        if body["messages"][0]["content"] == "Hold":
            await go_on.wait()
        return await play(step, request, body)

    upstream._play = play_later
    return go_on


async def holding(team, upstream, max_tokens):
    before = len(upstream.requests)
    task = asyncio.create_task(team.raw(prompt="Hold", max_tokens=max_tokens))
    await eventually(lambda: len(upstream.requests) > before)
    return task


async def test_claude_code_says_hi_on_a_dollar(on_anthropic, anthropic, tmp_path):
    gateway = await on_anthropic(1)
    home = tmp_path / "claude-home"
    home.mkdir()
    outcome = await ask_as_client(home, gateway.url, "team-key", OPUS, "hi")
    assert outcome["result"] == "Hello."
    assert 16_384 <= anthropic.last["max_tokens"] < 50_000


@pytest.mark.parametrize(("usd", "thinks"), [(0.05, True), (0.004, False)])
async def test_a_lowered_limit_leaves_room_beside_thinking(on_anthropic, anthropic, usd, thinks):
    thinking = {"type": "enabled", "budget_tokens": 31_999}
    response = await ask(await on_anthropic(usd), OLD, max_tokens=32_000, thinking=thinking)
    assert response.status_code == 200
    assert int(response.headers[LOWERED]) == anthropic.last["max_tokens"] < usd / 5e-6
    assert ("thinking" in anthropic.last) == thinks


@local_only
async def test_a_lowered_limit_covers_every_choice_and_spelling(team_with, upstream):
    team = await team_with(budget_usd=1)
    upstream.extra_fields = {"max_new_tokens"}
    await team.raw(max_completion_tokens=9000, n=4, extra_body={"max_new_tokens": 9000})
    assert (upstream.last["max_tokens"], upstream.last["max_new_tokens"]) == (250, 250)


async def test_the_providers_count_admits_a_prompt_that_its_bytes_would_not(
    on_anthropic, anthropic
):
    gateway, prompt = await on_anthropic(1), user("word " * 120_000)
    assert (await ask(gateway, OPUS, prompt)).status_code == 429
    anthropic.count = 150_000
    assert (await ask(gateway, OPUS, prompt)).status_code == 200
    assert 0.98 < 150_000 * 5e-6 + anthropic.last["max_tokens"] * 20e-6 <= 1


async def test_six_long_calls_run_side_by_side_on_ten_dollars(on_anthropic, anthropic):
    gateway, all_here, play = await on_anthropic(10), asyncio.Barrier(6), anthropic._play

    async def together(*arguments):
        await asyncio.wait_for(all_here.wait(), 30)
        return await play(*arguments)

    anthropic._play = together
    answers = await asyncio.gather(*[ask(gateway, OPUS, user("word " * 8000)) for _ in range(6)])
    assert [answer.status_code for answer in answers] == [200] * 6
    limits = sorted(body["max_tokens"] for body in anthropic.requests)
    assert limits[0] >= 32_000 and limits[-1] == 128_000
    assert sum(limits) * 20e-6 + 6 * 40_000 * 5e-6 <= 10


@pytest.mark.parametrize(
    ("model", "kilobytes", "bytes_per_token", "cached"),
    [(OPUS, 300, 4, 0.8), (SONNET, 600, 4, 0.5), (OPUS, 90, 1, 0)],
)
async def test_a_coding_agent_uses_its_budget_and_no_more(
    on_anthropic, anthropic, model, kilobytes, bytes_per_token, cached
):
    def reply(body):
        tokens = sum(len(b["text"]) for m in body["messages"] for b in m["content"])
        tokens //= bytes_per_token
        answer = min(body["max_tokens"], 2000)
        return Reply("Done.", [], "", None, tokens, answer, cached_tokens=int(tokens * cached))

    async def agent(name):
        messages = user(name * (kilobytes * 1000))
        while (response := await ask(gateway, model, messages)).status_code == 200:
            messages += [{"role": "assistant", "content": "Done."}, *user("Go on.")]
        assert "even with the shortest answer" in response.text

    gateway, anthropic.default = await on_anthropic(10), reply
    await asyncio.gather(*map(agent, "abc"))
    assert 9.5 <= (await Team([gateway]).balance())["spent_usd"] <= 10


async def test_calls_wait_in_order_for_held_money_and_are_not_cut(
    team_with, upstream, held_back, monkeypatch
):
    team = await team_with(budget_usd=1.1)
    tasks = [await holding(team, upstream, 1000)]
    line, wait_for_share = set(), budget.Budget._wait_for_share

    async def wait_in_line(*arguments):
        line.add(asyncio.current_task())
        try:
            await wait_for_share(*arguments)
        finally:
            line.remove(asyncio.current_task())

    monkeypatch.setattr(budget.Budget, "_wait_for_share", wait_in_line)
    for prompt in ("Second", "Left", "Third"):
        tasks.append(asyncio.create_task(team.raw(prompt=prompt, max_tokens=1000)))
        await eventually(lambda: len(line) == len(tasks) - 1)
    tasks.pop(2).cancel()
    await team.raw(prompt="Tiny", max_tokens=1)
    await eventually(lambda: len(line) == 2)
    held_back.set()
    await asyncio.gather(*tasks)
    assert [(b["messages"][0]["content"], b["max_tokens"]) for b in upstream.requests] == [
        ("Hold", 1000), ("Tiny", 1), ("Second", 1000), ("Third", 1000),
    ]  # fmt: skip
    assert (await team.balance())["reserved_usd"] == 0


@valkey_only
async def test_a_busy_replica_lets_a_waiting_one_have_its_turn(team_with, upstream):
    upstream.default = Reply("Fine.", output_tokens=0, wait=0.03)
    busy, other = (Team([gateway]) for gateway in (await team_with(budget_usd=1)).gateways)

    async def keep_busy():
        while not waiting.done():
            await busy.raw(max_tokens=1000)

    waiting = asyncio.get_running_loop().create_future()
    workers = asyncio.gather(keep_busy(), keep_busy())
    await eventually(lambda: upstream.requests)
    await other.raw(max_tokens=1000)
    waiting.set_result(None)
    await workers
    assert len(upstream.requests) < 15


@local_only
async def test_a_wait_for_a_call_that_never_ends_is_brief(
    team_with, upstream, held_back, monkeypatch
):
    monkeypatch.setattr(budget, "STALL_SECONDS", 0.05)
    team = await team_with(budget_usd=1)
    first = await holding(team, upstream, 1000)
    error = await team.refusal(max_tokens=1000)
    assert (error.code, error.response.headers["retry-after"]) == ("insufficient_quota", "1")
    held_back.set()
    await first


@pytest.fixture
def with_tool(start, env):
    async def with_tool(**limits):
        profile = {"model": "gpt-4o", "tools": ["notes.*"], "params": {"max_tokens": 100}}
        settings = config(**limits) | {"python_tools": ["notes.py"], "profiles": {"a": profile}}
        return Team([await start(settings, env, {"notes.py": TOOLS})])

    return with_tool


@pytest.mark.parametrize(("tpm", "used", "words"), [(60_000, 60_100, 1), (6000, 5, 6000)])
async def test_a_run_waits_for_tokens_between_turns(with_tool, upstream, tpm, used, words):
    """In the second case its prompt has outgrown `tpm`."""
    team = await with_tool(tpm=tpm)
    upstream.script(Reply(calls=[Call("write", {"size": words})], output_tokens=used))
    assert (await team.raw("a")).parse().choices[0].message.content == "Fine."


@local_only
async def test_a_run_outwaits_money_that_another_took_between_its_turns(
    with_tool, upstream, held_back, monkeypatch
):
    monkeypatch.setattr(budget, "STALL_SECONDS", 0.01)
    team = await with_tool(budget_usd=1)
    taken = asyncio.Event()
    upstream.script(Reply(calls=[Call("write", {"size": 1})], output_tokens=50, after=taken))
    run = asyncio.create_task(team.raw("a"))
    await eventually(lambda: upstream.requests)
    other = await holding(team, upstream, 900)
    taken.set()
    await eventually(lambda: team.gateways[0].events_of(TOOL_END))
    await asyncio.sleep(0.1)
    assert len(upstream.requests) == 2
    held_back.set()
    await asyncio.gather(run, other)
    assert upstream.last["max_tokens"] == 100


@valkey_only
async def test_a_run_outlasts_a_store_that_blinks_between_its_turns(with_tool, upstream, server):
    team = await with_tool(budget_usd=1, tpm=60_000)
    gateway = team.gateways[0]
    gateway.engine.bus.subscribe(lambda _: gateway.events[-1]["type"] == TOOL_END and server.kill())
    upstream.script(Reply(calls=[Call("write", {"size": 1})]))
    run = asyncio.create_task(team.raw("a"))
    await eventually(lambda: gateway.events_of(TOOL_END))
    await asyncio.sleep(0.3)
    await server.start()
    await run
    assert (await team.balance())["spent_usd"] == 0.01


# Here a token of prompt costs a thousandth of a cent, so a dollar covers 100,000 bytes at first.
MODEL = ModelInfo("m", {}, ((0, TokenPrices(1e-5, 1e-5, 0, 1e-5, 1e-5)),))


@pytest.fixture
async def reserve(start):
    limits = (await start()).engine.key_limits

    async def reserve(kilobytes, count=None, usage=None):
        request = Request(
            messages=[Message("user", [Text("x" * kilobytes * 1000)])], params={"max_tokens": 100}
        )
        run = Run(request, Caller("team"), lambda *_: None)
        lease = await limits.admit(run, KeyConfig(key="k", budget_usd=1))
        settle = await lease.reserve(MODEL, request, count)
        await settle(usage and usage(request), None)

    return reserve


async def test_the_provider_is_asked_to_count_only_when_money_is_short(reserve):
    async def count():
        asked.append(True)
        return 50_000

    asked = []
    await reserve(10, count)
    assert not asked
    await reserve(200, count)
    assert asked == [True]


async def test_a_count_that_fails_leaves_the_safe_bound(reserve):
    async def count():
        raise UpstreamError("No.")

    await reserve(90, count)
    with pytest.raises(budget.RateLimited, match="even with the shortest"):
        await reserve(200, count)


async def test_only_a_providers_own_count_vouches_for_a_later_prompt(reserve):
    await reserve(90, usage=lambda request: Usage(estimate_prompt(request)))
    with pytest.raises(budget.RateLimited):
        await reserve(120)
    await reserve(90, usage=lambda request: Usage(30_000))
    await reserve(120)


TEXTS = st.tuples(st.sampled_from(["a", "b", "\u00e9"]), st.integers(0, 3)).map(
    lambda pair: pair[0] * (pair[1] * 3000)
)
TURNS = st.lists(
    st.builds(Message, st.just("user"), st.lists(st.builds(Text, TEXTS), max_size=2))
    | st.builds(Message, st.just("assistant"), st.lists(st.builds(Reasoning, TEXTS), max_size=2)),
    max_size=5,
)


@settings(derandomize=True, max_examples=150)
@given(TURNS, st.data())
def test_an_earlier_count_never_makes_a_prompt_seem_shorter_than_it_is(turns, data):
    def tokens(messages):
        """Runs of `a` are cheap, the rest is a token a byte, and old reasoning is left out."""
        asked = max((n for n, m in enumerate(messages) if m.role == "user"), default=0)
        kept = [m.text or "" for m in messages]
        kept += [b.text for m in messages[asked + 1 :] for b in m.content]
        return sum(len(text.encode()) - text.count("a") * 0.9 for text in kept)

    later = data.draw(st.permutations(turns + turns[:1] + data.draw(TURNS)))
    later = later[: data.draw(st.integers(0, len(later)))]
    known = KnownPrompts()
    known.learn(Fingerprint("m", Request(messages=turns)), int(tokens(turns)))
    assert known.bound(Fingerprint("m", Request(messages=later)))[0] >= tokens(later)
    assert known.bound(Fingerprint("other", Request(messages=later))) is None
