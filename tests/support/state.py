"""Stores to test against, and runs to put in them."""

from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest

from agentpier.config.setup import Sources
from agentpier.core import events
from agentpier.core.errors import RateLimited
from agentpier.core.messages import Message, Text
from agentpier.core.parts import Usage
from agentpier.core.request import Caller, Request
from agentpier.core.run import Run
from agentpier.state.interface import USAGE_FIGURES, UsageQuery
from agentpier.state.stores import open_state
from tests.support.valkey import ValkeyServer


class Deployment:
    """Opens states that share one store: a restarted process, or another replica."""

    def __init__(self, directory, server=None):
        self.directory = directory
        self.server = server
        self.closing = AsyncExitStack()

    async def open(self):
        variables = {"AP_VALKEY_URL": self.server.url} if self.server else {}
        state = await open_state(Sources(self.directory, variables).read())
        self.closing.push_async_callback(state.aclose)
        return state

    async def pair(self):
        """Two replicas; without a server, the one process twice."""
        first = await self.open()
        return first, await self.open() if self.server else first

    async def __aenter__(self):
        if self.server:
            await self.closing.enter_async_context(self.server)
        return self

    async def __aexit__(self, *_):
        await self.closing.aclose()


@pytest.fixture(params=["local", "valkey", "redis"])
async def deployment(request, tmp_path):
    server = None
    if request.param != "local":
        server = ValkeyServer(tmp_path / "server", names=[f"{request.param}-server"])
    async with Deployment(tmp_path, server) as deployment:
        yield deployment


@pytest.fixture
async def state(deployment):
    return await deployment.open()


async def usage_in(state, group_by="model", **query):
    """The rows of one grouping, each with its `group` and its figures by name."""
    batches = [rows async for rows in state.history.usage(UsageQuery((group_by,), **query))]
    return [
        SimpleNamespace(group=group or None, **dict(zip(USAGE_FIGURES, figures, strict=True)))
        for rows in batches
        for group, *figures in rows
    ]


def new_run(key="team", model="gpt-4o", prompt="Hello", **params):
    request = Request(model=model, messages=[Message("user", [Text(prompt)])], params=params)
    return Run(request, Caller(key), lambda event, owner: None)


def finished_run(*extra, started=None, outcome="success", source="env-openai", cost=0.25, **asked):
    """A run with the events of a plain completion, and any `extra` ones."""
    run = new_run(**asked)
    run.started = started or run.started
    run.route, run.source, run.provider, run.model = "family", source, "openai", "gpt-4o-2024"
    tokens = {"input_tokens": 10, "output_tokens": 5, "cost_usd": cost, "finish_reason": "stop"}
    for event in (
        events.ConversationStart(run.request.model, run.route, "OPENAI_API_KEY is set"),
        events.MessageStart(),
        events.IterationStart(1),
        events.LlmStart("openai", run.model),
        events.LlmEnd("openai", run.model, duration_ms=1.5, has_tool_calls=False, **tokens),
        *extra,
        events.IterationEnd(1, 0, has_more=False),
        events.MessageComplete(run.model, 1, **tokens),
        events.ConversationEnd(outcome),
    ):
        run.emit(event)
    run.charge(Usage(10, 5), cost)
    run.outcome, run.was_served = outcome, outcome != "error"
    run.iterations, run.duration_seconds, run.finish_reason = 1, 0.002, "stop"
    return run


def refused_run(message="Rate limit reached.", **asked):
    """A run that failed before any model was called."""
    run = new_run(**asked)
    run.error, run.outcome, run.duration_seconds = RateLimited(message), "error", 0.001
    run.emit(events.RunError(run.error.code, message, run.error.status))
    return run
