"""A real gateway on a loopback socket, in the test's own event loop."""

import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext

import httpx
import msgspec
import openai
import pytest
import yaml
from openai.lib.streaming.chat import ChatCompletionStreamState
from prometheus_client.parser import text_string_to_metric_families

from agentpier.api.server import Server, listen
from agentpier.config.setup import Sources
from agentpier.runs.engine import Engine
from tests.support.outside import clean_environment
from tests.support.upstream import KEY


async def eventually(condition, timeout=60):
    """Wait until a sync or async function gives something true, and return that."""
    async with asyncio.timeout(timeout):
        while True:
            value = condition()
            if value := (await value if asyncio.iscoroutine(value) else value):
                return value
            await asyncio.sleep(0.01)


def openai_env(upstream):
    """Variables that make a fake the ladder's OpenAI."""
    return {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": upstream.base_url}


def user(text):
    return [{"role": "user", "content": text}]


def function(name, **properties):
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


class Gateway:
    """`openai` and `http` are clients that hold the admin key. `events` is all that happened."""

    def __init__(self, directory, url, engine, key):
        self.directory = directory
        self.url = url
        self.engine = engine
        self.events = []
        self.openai = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)
        headers = {"authorization": f"Bearer {key}"}
        self.http = httpx.AsyncClient(base_url=url, headers=headers, timeout=180, verify=False)
        self.stop_listening = engine.bus.subscribe(
            lambda event: self.events.append(msgspec.to_builtins(event))
        )

    def events_of(self, kind):
        return [event for event in self.events if event["type"] == kind]

    def write_config(self, config):
        (self.directory / "agentpier.yaml").write_text(yaml.safe_dump(config, sort_keys=False))

    async def chat(self, model="auto", prompt="Hi", *, stream=False, **fields):
        """A whole completion; with `stream`, as the SDK puts it together from the chunks."""
        fields = {"model": model, "messages": user(prompt), **fields}
        if not stream:
            return await self.openai.chat.completions.create(**fields)
        state = ChatCompletionStreamState()
        fields = {"stream_options": {"include_usage": True}, **fields}
        async with await self.openai.chat.completions.create(stream=True, **fields) as chunks:
            async for chunk in chunks:
                state.handle_chunk(chunk)
        return state.current_completion_snapshot

    async def post(self, model="auto", prompt="Hi", headers=None, **fields):
        """The raw response to a chat completion."""
        body = {"model": model, "messages": user(prompt), **fields}
        return await self.http.post("/v1/chat/completions", json=body, headers=headers)

    async def samples(self, name, *, zeros=False):
        """A metric's samples, as pairs of labels and value. `zeros` keeps outcomes not yet seen."""
        families = text_string_to_metric_families((await self.http.get("/metrics")).text)
        found = [(s.labels, s.value) for f in families for s in f.samples if s.name == name]
        return [
            (labels, value) for labels, value in found if value or zeros or "outcome" not in labels
        ]

    @asynccontextmanager
    async def subscribe(self, headers=None, **params):
        """A list that fills with what `/events` sends; each event gains its frame's `id`."""
        received = []

        async def read(response):
            frame = {}
            async for line in response.aiter_lines():
                field, _, value = line.partition(": ")
                frame[field] = value
                if field == "data":
                    received.append(json.loads(value) | {"id": frame.get("id")})
                    frame = {}

        async with self.http.stream("GET", "/events", params=params, headers=headers) as response:
            response.raise_for_status()
            reader = asyncio.create_task(read(response))
            try:
                yield received
            finally:
                reader.cancel()
                await asyncio.gather(reader, return_exceptions=True)


class _Server(Server):
    def capture_signals(self):
        return nullcontext()

    async def main_loop(self):
        await self.stopping.wait()


@asynccontextmanager
async def running(directory, config=None, env=None, files=None, **engine_options):
    directory.mkdir(exist_ok=True)
    for name, text in (files or {}).items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    variables = clean_environment(directory, **{"AP_DRAIN_SECONDS": "0", **(env or {})})
    with listen("127.0.0.1", 0) as listener:
        address = listener.getsockname()
        engine = Engine(Sources(directory, variables), listening=address, **engine_options)
        key = variables.get("AP_API_KEY", "placeholder")
        gateway = Gateway(directory, f"http://127.0.0.1:{address[1]}", engine, key)
        if config is not None:
            gateway.write_config(config)
        await engine.start()
        server = _Server(engine)
        server.stopping = asyncio.Event()
        serving = asyncio.create_task(server.serve([listener]))
        try:
            async with gateway.openai, gateway.http:
                yield gateway
        finally:
            server.stopping.set()
            await serving


@asynccontextmanager
async def starter(parent):
    async with AsyncExitStack() as stack:
        started = []

        async def start(config=None, env=None, files=None, **options):
            directory = parent / f"gateway{len(started)}"
            started.append(directory)
            return await stack.enter_async_context(
                running(directory, config, env, files, **options)
            )

        yield start


@pytest.fixture
async def start(tmp_path):
    """`await start(config=…, env=…, files=…)`; further options go to the `Engine`."""
    async with starter(tmp_path) as start:
        yield start
