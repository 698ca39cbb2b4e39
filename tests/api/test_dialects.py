"""Every dialect, through its official SDK, against every wire."""

import json
from dataclasses import dataclass
from itertools import permutations

import anthropic
import openai
import pytest

from agentpier.core.threads import LARGE_COUNT
from tests.support import kitchen
from tests.support.gateway import openai_env, user
from tests.support.targets import ONE_PER_WIRE, TARGETS, fakes  # noqa: F401
from tests.support.upstream import Call, Failure, Reply

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
ADD = Call("add", {"a": 1700, "b": 2543})
OSLO, ROME = Call("weather", {"city": "Oslo"}), Call("weather", {"city": "Rome"})


@dataclass
class Turn:
    text: str
    calls: dict
    """The arguments of each call, by its id."""
    reasoning: str
    output_tokens: int


class Conversation:
    """A history, kept as a stock client of one dialect keeps it."""

    def __init__(self, gateway, stream):
        self.gateway = gateway
        self.stream = stream
        self.history = []

    async def say(self, model, text):
        self.history += user(text)
        return await self.send(model)

    async def answer(self, model, turn):
        self.history += self.results({id: f"Snow in {a['city']}" for id, a in turn.calls.items()})
        return await self.send(model)


class Chat(Conversation):
    async def send(self, model):
        tools = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]
        completion = await self.gateway.chat(
            model, messages=self.history, stream=self.stream, tools=tools, reasoning_effort="low"
        )
        message = completion.choices[0].message
        if message.tool_calls:
            self.history.append(kitchen.answer_calls(completion)[0])
        else:
            self.history.append({"role": "assistant", "content": message.content})
        return Turn(
            message.content or "",
            {call.id: json.loads(call.function.arguments) for call in message.tool_calls or ()},
            getattr(message, "reasoning_content", ""),
            completion.usage.completion_tokens,
        )

    def results(self, texts):
        return [{"role": "tool", "tool_call_id": id, "content": text} for id, text in texts.items()]


class Responses(Conversation):
    async def send(self, model):
        responses = self.gateway.openai.responses
        asked = {
            "model": model,
            "input": self.history,
            "tools": [{"type": "function", "name": "weather", "parameters": CITY}],
            "reasoning": {"effort": "low"},
        }
        if self.stream:
            async with responses.stream(**asked) as events:
                response = await events.get_final_response()
        else:
            response = await responses.create(**asked)
        self.keep(response)
        items = response.output
        return Turn(
            response.output_text,
            {i.call_id: json.loads(i.arguments) for i in items if i.type == "function_call"},
            "".join(p.text for i in items if i.type == "reasoning" for p in i.content or i.summary),
            response.usage.output_tokens,
        )

    def keep(self, response):
        self.history += [item.to_dict(warnings=False) for item in response.output]

    def results(self, texts):
        return [
            {"type": "function_call_output", "call_id": i, "output": t} for i, t in texts.items()
        ]


class References(Responses):
    def keep(self, response):
        self.history += [{"type": "item_reference", "id": item.id} for item in response.output]


class Messages(Conversation):
    async def send(self, model):
        asked = {
            "model": model,
            "messages": self.history,
            "max_tokens": 4000,
            "tools": [{"name": "weather", "input_schema": CITY}],
            "thinking": {"type": "adaptive"},
        }
        messages = self.gateway.anthropic.messages
        if self.stream:
            async with messages.stream(**asked) as events:
                message = await events.get_final_message()
        else:
            message = await messages.create(**asked)
        self.history.append({"role": "assistant", "content": (blocks := message.content)})
        return Turn(
            "".join(block.text for block in blocks if block.type == "text"),
            {block.id: block.input for block in blocks if block.type == "tool_use"},
            "".join(block.thinking for block in blocks if block.type == "thinking"),
            message.usage.output_tokens,
        )

    def results(self, texts):
        return user(
            [{"type": "tool_result", "tool_use_id": i, "content": t} for i, t in texts.items()]
        )


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture(params=[Chat, Responses, References, Messages])
def dialect(request):
    return request.param


@pytest.fixture
async def gateway(start, fakes):  # noqa: F811
    """Each target is a profile with server tools, and `a>b` is one that falls back from a to b."""
    for target in TARGETS.values():
        await fakes.serve(target)
    profiles = {name: {"model": t.model, "tools": ["kit.add"]} for name, t in TARGETS.items()}
    for first, second in permutations(TARGETS, 2):
        profiles[f"{first}>{second}"] = profiles[first] | {"fallbacks": [TARGETS[second].model]}
    config = {"providers": fakes.providers, "python_tools": ["kit.py"], "profiles": profiles}
    gateway = await start(config, files={"kit.py": kitchen.TOOLS})
    gateway.fakes = {name: fakes.running[target.provider] for name, target in TARGETS.items()}
    gateway.anthropic = anthropic.AsyncAnthropic(base_url=gateway.url, api_key="any", max_retries=0)
    async with gateway.anthropic:
        yield gateway


def missing_from(fake, *texts):
    return [text for text in texts if text not in json.dumps(fake.last)]


async def test_a_conversation_with_both_kinds_of_tool(gateway, dialect, stream, subtests):
    for wire in ONE_PER_WIRE:
        with subtests.test(wire):
            fake, conversation = gateway.fakes[wire], dialect(gateway, stream)
            fake.script(
                Reply("Adding.", [ADD], "First a sum."),
                Reply("Looking.", [OSLO, ADD, ROME], "Then the sky."),
                Reply("Cold 🙂", reasoning="That is all."),
                Reply("Welcome."),
            )
            turn = await conversation.say(wire, "Sum and sky?")
            assert (turn.text, turn.output_tokens) == ("Adding.\n\nLooking.", 10)
            assert turn.reasoning == "First a sum.\n\nThen the sky."
            assert list(turn.calls.values()) == [OSLO.arguments, ROME.arguments]
            assert (await conversation.answer(wire, turn)).text == "Cold 🙂"
            assert (await conversation.say(wire, "Thanks.")).text == "Welcome."
            assert not missing_from(fake, "Sum and sky?", "4243", "in Oslo", "in Rome", "Cold")
    assert len(kitchen.started(gateway)) == 2 * len(ONE_PER_WIRE)


async def test_a_history_goes_on_with_any_other_provider(gateway, dialect, subtests):
    for first, second in permutations(ONE_PER_WIRE, 2):
        with subtests.test(f"{first} to {second}"):
            conversation = dialect(gateway, stream=first < second)
            gateway.fakes[first].script(Reply("Looking.", [OSLO, ROME], "The sky."))
            turn = await conversation.say(first, "Sky?")
            gateway.fakes[second].script(Reply("Cold.", reasoning="That is all."))
            assert (await conversation.answer(second, turn)).text == "Cold."
            assert not missing_from(gateway.fakes[second], "Looking.", "in Oslo", "in Rome")
            gateway.fakes[first].script(Reply("Welcome."))
            assert (await conversation.say(first, "Thanks.")).text == "Welcome."
            assert not missing_from(gateway.fakes[first], "in Oslo", "Cold.")


async def test_one_history_passes_through_every_provider(gateway, dialect):
    conversation = dialect(gateway, stream=True)
    for name, fake in gateway.fakes.items():
        fake.script(Reply(calls=[ADD, OSLO], reasoning="Both."), Reply(f"Said by {name}."))
        turn = await conversation.answer(name, await conversation.say(name, "Again?"))
        assert turn.text == f"Said by {name}."
    assert not missing_from(fake, *(f"Said by {name}." for name in list(TARGETS)[:-1]))


async def test_a_fallback_takes_over_in_the_middle_of_a_tool_loop(gateway, dialect, subtests):
    pairs = list(permutations(ONE_PER_WIRE, 2))
    for first, second in pairs:
        with subtests.test(f"{first} to {second}"):
            conversation = dialect(gateway, stream=first < second)
            gateway.fakes[first].script(Reply(calls=[ADD], reasoning="A sum."), Failure(503))
            gateway.fakes[second].script(Reply(calls=[OSLO], reasoning="The sky."))
            turn = await conversation.say(f"{first}>{second}", "Sum and sky?")
            assert not missing_from(gateway.fakes[second], "4243")
            gateway.fakes[first].script(Reply("Cold."))
            assert (await conversation.answer(f"{first}>{second}", turn)).text == "Cold."
            assert not missing_from(gateway.fakes[first], "4243", "in Oslo")
    assert len(kitchen.started(gateway)) == len(gateway.events_of("agent.llm.retry")) == len(pairs)


async def test_each_sdk_raises_on_a_refusal_and_on_a_broken_stream(gateway, dialect, subtests):
    for wire in ONE_PER_WIRE:
        with subtests.test(wire):
            gateway.fakes[wire].script(Failure(429), Reply("One two three four five", cut_after=4))
            with pytest.raises((openai.RateLimitError, anthropic.RateLimitError)):
                await dialect(gateway, stream=True).say(wire, "Hi")
            with pytest.raises((openai.APIError, anthropic.APIError), match="ended before"):
                await dialect(gateway, stream=True).say(wire, "Hi")


async def test_a_request_large_enough_for_a_thread_arrives_whole(start, upstream):
    gateway = await start(env=openai_env(upstream))
    texts = [f"{number:200}" for number in range(LARGE_COUNT + 1)]
    messages = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]
    for path, field in [
        ("chat/completions", "messages"),
        ("responses", "input"),
        ("messages", "messages"),
    ]:
        upstream.script(Reply("ok"))
        body = {"model": "gpt-4o", field: messages, "max_tokens": 16}
        assert (await gateway.http.post(f"/v1/{path}", json=body)).status_code == 200
        assert upstream.last["messages"] == messages
