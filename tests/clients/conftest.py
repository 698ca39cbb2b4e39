"""One conversation, which each client holds in its own way.

The user asks about Oslo. The model calls the server's `add`, then the client's `weather`, and gives
a typed report. The user asks about Rome, and the model calls `weather` and reports again.
"""

import importlib.util
import json

import pytest
from pydantic import BaseModel

from tests.support import kitchen
from tests.support.outside import missing
from tests.support.targets import TARGETS, fakes  # noqa: F401
from tests.support.upstream import Call, Reply

OUTPUT_TOOL = "final_result"


class Report(BaseModel):
    city: str
    total: int


class Scene:
    model = "helper"
    questions = ("Add 1700 and 2543, and check Oslo.", "And Rome?")
    Report = Report

    def __init__(self, gateway, fake):
        self.gateway = gateway
        self.base_url = f"{gateway.url}/v1"
        self.fake = fake

    def script(self):
        self.fake.script(
            Reply(calls=[Call("add", {"a": 1700, "b": 2543})], reasoning="The sum first."),
            Reply(calls=[Call("weather", {"city": "Oslo"})], reasoning="Then the sky."),
            _report("Oslo"),
            Reply(calls=[Call("weather", {"city": "Rome"})], reasoning="The sky again."),
            _report("Rome"),
        )

    @staticmethod
    def weather(city: str) -> str:
        """The weather in a city."""
        return f"Snow in {city}"

    def check(self, reports):
        assert reports == [Report(city=city, total=4243) for city in ("Oslo", "Rome")]
        assert kitchen.started(self.gateway) == [("add", {"a": 1700, "b": 2543})]
        assert [request["stream"] for request in self.fake.requests] == [True] * 5
        sent = json.dumps(self.fake.last)
        once = (*self.questions, "Snow in Oslo", "Snow in Rome", '"4243"')
        assert {text: sent.count(text) for text in once} == dict.fromkeys(once, 1)
        assert '"required": ["city", "total"]' in sent


def _report(city):
    fields = {"city": city, "total": 4243}

    def step(body):
        if OUTPUT_TOOL in json.dumps(body["tools"]):
            return Reply(calls=[Call(OUTPUT_TOOL, fields)], reasoning="That is all.")
        return Reply(json.dumps(fields), reasoning="That is all.")

    return step


@pytest.fixture(params=["openai", "responses", "anthropic"], ids="on-{}".format)
async def stage(request, start, fakes):  # noqa: F811
    """The scene before its provider has a script."""
    target = TARGETS[request.param]
    fake = await fakes.serve(target)
    # One of the three also shows its calls, so that every client has to take them and return them.
    is_shown = request.param == "anthropic"
    config = kitchen.config(model=target.model, tools=["kit.add"], show_tools=is_shown)
    config["providers"] = fakes.providers
    return Scene(await start(config, files={"kit.py": kitchen.TOOLS}), fake)


@pytest.fixture
def scene(stage):
    stage.script()
    return stage


@pytest.fixture
def installed():
    """Imports a package of the `clients` group, or skips the test."""

    def load(name):
        if importlib.util.find_spec(name.partition(".")[0]) is None:
            missing(f"{name} is not installed: run `make test-clients`")
        return importlib.import_module(name)

    return load
