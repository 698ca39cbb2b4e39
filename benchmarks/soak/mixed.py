import asyncio
import random
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from benchmarks.gateways import KEY, MODELS, Site, agentpier
from benchmarks.script import ANSWER, Script
from benchmarks.soak.rig import AUTHORIZATION, MB, Report, Target, target
from benchmarks.upstream import upstream
from tests.support.fake_openai import FakeOpenAI
from tests.support.gateway import eventually, user
from tests.support.sockets import CHAT, chat_request, connect, head
from tests.support.upstream import Failure, Raw, Reply

REQUESTS = 200_000
STAGES = 8
CLIENTS = 32
_SMALLEST_STAGE = 2000
"""The event ring and the store's caches must be full by half-way, or they look like a leak."""

_TOOLS = '''
import asyncio, agentpier

@agentpier.tool
async def tasks() -> int:
    """How many tasks the gateway has."""
    return len(asyncio.all_tasks())

@agentpier.tool
def fail() -> str:
    raise RuntimeError("It broke.")
'''
_TROUBLES = {
    "500": Failure(500),
    "429": Failure(429),
    "400": Failure(400),
    "noise": Raw(b"data: {noise\n\n"),
    "cut": Reply("one two three", cut_after=2),
}
_LONG = str(Script(chunks=1000, gap=0.05))
_LARGE = "A long prompt. " * 7000


@dataclass(frozen=True)
class Kind:
    """A request, its weight in the mix, and what its answer must hold."""

    weight: int
    model: str
    prompt: str = "Hi"
    expected: str = ANSWER
    path: str = CHAT
    stream: bool = False


GPT = MODELS["openai"]
KINDS = {
    "plain": Kind(34, GPT),
    "streamed": Kind(20, GPT, str(Script(chunks=5)), "[DONE]", stream=True),
    "anthropic": Kind(6, MODELS["anthropic"], "Hi", "message_stop", "/v1/messages", stream=True),
    "google": Kind(4, MODELS["google"]),
    "responses": Kind(3, GPT, path="/v1/responses"),
    "tool": Kind(4, "helper", str(Script(tool="tasks"))),
    "failing tool": Kind(1, "helper", str(Script(tool="fail")), "It broke."),
    "unknown model": Kind(5, "made-up-{number}", expected="model_not_found"),
    "unknown path": Kind(3, GPT, expected="unknown_route", path="/made-up/{number}"),
    "large and failing": Kind(1, "made-up", _LARGE, "model_not_found"),
    "timeout": Kind(1, "hasty", _LONG, "turn_timeout", stream=True),
    **{name: Kind(2, "troubled", name, '"error"', stream=True) for name in _TROUBLES},
}  # fmt: skip
LEAVERS = {
    "left mid-stream": (4, chat_request(GPT, _LONG, AUTHORIZATION, stream=True), b"wave"),
    "left at once": (2, chat_request(GPT, _LONG, AUTHORIZATION, stream=True), None),
    "left mid-body": (1, chat_request(GPT, "Hi", AUTHORIZATION)[:-5], None),
    "left /events": (1, head("/events", "GET", **AUTHORIZATION), b"connected"),
}
"""The weight, what is sent, and what is waited for before hanging up."""


@dataclass(frozen=True)
class Holdings:
    megabytes: float
    tasks: int
    threads: int
    files: int
    series: int


async def mixed(directory: Path, scale: float, report: Report) -> None:
    """200,000 requests, over a quarter of which fail or are abandoned."""
    stage = max(round(REQUESTS * scale / STAGES), _SMALLEST_STAGE)
    with upstream(directory / "upstream") as provider:
        async with FakeOpenAI(key=KEY) as troubled:
            troubled.default = lambda body: _TROUBLES[body["messages"][-1]["content"]]
            site = Site(directory / "gateway", provider.url)
            site.write("kit.py", _TOOLS)
            async with target(agentpier(site, _config(site, troubled))) as gateway:
                wrong: Counter[str] = Counter()
                history = []
                for done in range(0, stage * STAGES, stage):
                    started, numbers = time.monotonic(), iter(range(done, done + stage))
                    await asyncio.gather(
                        *(_client(gateway, numbers, wrong) for _ in range(CLIENTS))
                    )
                    rate = stage / (time.monotonic() - started)
                    troubled.requests.clear()
                    troubled.headers.clear()
                    history.append(await _holdings(gateway))
                    line = "{:.1f} MB, {} tasks, {} threads, {} sockets and files, {} series"
                    held = line.format(*astuple(history[-1]))
                    print(f"  after {done + stage:>7,}: {held}; {rate:,.0f} a second", flush=True)
                report.at_most(f"wrong answers {dict(wrong) or ''}", wrong.total(), 0)
                _judge(history[: STAGES // 2], history[-1], report)
                report.at_most("tracebacks in the log", gateway.tracebacks(), 0)


def _config(site: Site, troubled: FakeOpenAI) -> dict[str, Any]:
    providers = {wire: {"base_url": site.base_url(wire), "api_key": KEY} for wire in MODELS}
    bare = {"wire": "openai", "api_key": KEY, "retries": 0}
    providers["troubled"] = {**bare, "base_url": troubled.base_url}
    # Timeouts open a provider's circuit, so they get a provider of their own.
    providers["hasty"] = {**bare, "base_url": site.base_url("openai")}
    profiles = {
        "helper": {"model": GPT, "tools": ["kit.*"]},
        "hasty": {"provider": "hasty", "model": GPT, "turn_timeout": 0.03},
        "troubled": {"provider": "troubled", "model": GPT},
    }
    return {"providers": providers, "profiles": profiles, "python_tools": ["kit.py"]}


async def _client(gateway: Target, numbers: Iterator[int], wrong: Counter[str]) -> None:
    names = [name for name, kind in KINDS.items() for _ in range(kind.weight)]
    names += [name for name, (weight, *_) in LEAVERS.items() for _ in range(weight)]
    random.Random(0).shuffle(names)
    for number in numbers:
        name = names[number % len(names)]
        if name in LEAVERS:
            _, request, last_seen = LEAVERS[name]
            async with connect(gateway.process.url, request) as client:
                is_right = not last_seen or last_seen in await client.read(until=last_seen)
        else:
            is_right = await _ask(gateway, KINDS[name], number)
        if not is_right:
            wrong[name] += 1


async def _ask(gateway: Target, kind: Kind, number: int) -> bool:
    body: dict[str, Any] = {"model": kind.model.format(number=number), "stream": kind.stream}
    if kind.path == "/v1/responses":
        body["input"] = kind.prompt
    else:
        body |= {"messages": user(kind.prompt), "max_tokens": 64, "user": f"user-{number}"}
    async with gateway.session.post(kind.path.format(number=number), json=body) as response:
        text = await response.text()
    return "internal_error" not in text and kind.expected in text


async def _holdings(gateway: Target) -> Holdings:
    async def is_idle() -> bool:
        return await gateway.runs_in_flight() == 0

    await eventually(is_idle)
    async with gateway.chat("helper", str(Script(tool="tasks"))) as response:
        tasks = int((await response.json())["choices"][0]["message"]["content"].split()[-1])
    series = len(await gateway.metrics())
    return Holdings(
        gateway.memory() / MB, tasks, gateway.count("task"), gateway.count("fd"), series
    )


def _judge(first_half: list[Holdings], last: Holdings, report: Report) -> None:
    # Pools of connections and threads breathe a little; a leak would add thousands.
    slack = {"megabytes": 4, "tasks": 2, "threads": 4, "files": 2 * CLIENTS, "series": 2}
    for name, bound in slack.items():
        growth = getattr(last, name) - max(getattr(earlier, name) for earlier in first_half)
        report.at_most(f"growth in the second half: {name}", growth, bound)
