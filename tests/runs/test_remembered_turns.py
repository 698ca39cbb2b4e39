"""What the model is told, on a later user message, of the server tools that it called."""

# ruff: noqa: F811

import asyncio
import json

import pytest

from agentpier.library import Agent
from agentpier.runs import remembered_turns
from tests.api.test_dialects import Chat, Messages, References, Responses, gateway  # noqa: F401
from tests.support.gateway import function, openai_env, running, user
from tests.support.kitchen import TOOLS, answer_calls, config, results, start_kitchen
from tests.support.targets import ONE_PER_WIRE, TARGETS, fakes  # noqa: F401
from tests.support.upstream import Call, Failure, Reply
from tests.support.valkey import valkey  # noqa: F401


def said(text):
    return [{"role": "assistant", "content": text}]


def system(text):
    return [{"role": "system", "content": text}]


class Talk:
    """Each answer has one tool result of our choosing."""

    def __init__(self, gateway, upstream):
        self.gateway = gateway
        self.upstream = upstream

    async def answer(self, messages, result, text="Done.", **fields):
        call = result if isinstance(result, Call) else Call("add", {"a": result, "b": 0})
        self.upstream.script(Reply(calls=[call]), Reply(text))
        await self.gateway.chat("helper", messages=messages, **fields)
        return messages + said(text)

    async def recalled(self, history, model="helper", **fields):
        self.upstream.script(Reply("So."))
        await self.gateway.chat(model, messages=history + user("And?"), **fields)
        return results(self.upstream.last)


@pytest.fixture
async def talk(start, upstream):
    return Talk(await start_kitchen(start, upstream), upstream)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("dialect", [Chat, Responses, References, Messages])
async def test_results_come_back_in_every_dialect(gateway, dialect, stream):
    for wire in ONE_PER_WIRE[:-1]:
        fake, conversation = gateway.fakes[wire], dialect(gateway, stream)
        fake.script(
            Reply("Adding.", [Call("add", {"a": 1700, "b": 2543})], "A sum."),
            Reply("Done.", reasoning="That is all."),
            Reply(calls=[Call("add", {"a": 1700, "b": 2544})], reasoning="Another."),
            Reply("Done."),
            Reply("Both."),
        )
        for text in (f"Add on {wire}", "Again", "What were they?"):
            await conversation.say(wire, text)
        sent = json.dumps(fake.last)
        assert [sent.count(text) for text in ("4243", "4244", "Adding.")] == [1, 1, 1], wire


async def test_signed_reasoning_returns_only_after_the_prompt_that_it_signed(start, fakes):
    fake = await fakes.serve(target := TARGETS["anthropic"])
    setup = config(model=target.model) | {"providers": fakes.providers}
    gateway = await start(setup, files={"kit.py": TOOLS})
    fake.default = Reply("So.")
    fake.script(Reply("", [Call("add", {"a": 4000, "b": 243})], "Hmm."), Reply("Done."))
    await gateway.chat("helper", messages=system("Monday") + user("Add"), reasoning_effort="low")
    for day, is_signed in (("Monday", True), ("Tuesday", False)):
        messages = system(day) + user("Add") + said("Done.") + user("And?")
        await gateway.chat("helper", messages=messages, reasoning_effort="low")
        sent = json.dumps(fake.last)
        assert ("4243" in sent, "Hmm." in sent) == (True, is_signed)


async def test_responses_with_the_same_words_are_told_apart_by_id(talk):
    create, ids = talk.gateway.openai.responses.create, {}
    for number in (1, 2):
        talk.upstream.script(Reply(calls=[Call("add", {"a": number, "b": 0})]), Reply("Done."))
        ids[number] = (await create(model="helper", input="Go")).id
    for number, id in ids.items():
        talk.upstream.script(Reply("So."))
        await create(model="helper", input="And?", previous_response_id=id, store=False)
        assert results(talk.upstream.last) == [str(number)]


async def test_the_library_remembers(talk):
    agent = Agent(talk.gateway.engine)
    talk.upstream.script(Reply(calls=[Call("add", {"a": 7, "b": 0})]), Reply("Done."), Reply("7"))
    first = await agent.run("Go", model="helper")
    await agent.run(user("Go") + said(first.text) + user("And?"), model="helper")
    assert results(talk.upstream.last) == ["7"]


async def test_an_answer_is_known_however_the_client_spells_it(talk):
    await talk.answer(system("Monday") + user("Go"), 7, " One.\n\nTwo. \n")
    marked = {"type": "text", "text": "Two.", "cache_control": {"type": "ephemeral"}}
    for copy in ("One.\n\nTwo.", [{"type": "text", "text": "One."}, marked]):
        assert await talk.recalled(system("Tuesday") + user("Go") + said(copy)) == ["7"]
    assert await talk.recalled(user("Go") + said("One.")) == []
    assert await talk.recalled(user("Stop") + said("One. Two.")) == []


async def test_an_empty_answer_is_known_even_if_it_is_left_out(talk):
    await talk.answer(user("Go"), 7, "")
    assert await talk.recalled(user("Go") + said("")) == await talk.recalled(user("Go")) == ["7"]


async def test_of_a_json_answer_the_client_has_only_the_last_turn(talk):
    talk.upstream.script(Reply("Adding.", [Call("add", {"a": 7, "b": 0})]), Reply('{"a": 7}'))
    await talk.gateway.chat("helper", "JSON", response_format={"type": "json_object"})
    assert await talk.recalled(user("JSON") + said('{"a":7}')) == ["7"]


@pytest.mark.parametrize(
    "who",
    [
        lambda name: {"user": name},
        lambda name: {"extra_headers": {"x-agentpier-conversation-id": name}},
        lambda name: {"extra_headers": {"authorization": f"Bearer key-{name}"}},
    ],
)
async def test_nobody_gets_anothers_results(start, upstream, who):
    keys = {"keys": {name: {"key": f"key-{name}"} for name in "abc"}}
    gateway = await start_kitchen(start, upstream, extra=keys, env={"AP_API_KEY": "key-admin"})
    talk = Talk(gateway, upstream)
    await talk.answer(user("Go"), 1, **who("a"))
    history = await talk.answer(user("Go"), 2, **who("b"))
    assert [await talk.recalled(history, **who(name)) for name in "abc"] == [["1"], ["2"], []]


async def test_what_came_before_tells_conversations_apart(talk):
    starts = [user("Ann") + said("Hi"), user("Bob") + said("Hi"), system("Cy"), system("Di")]
    histories = [await talk.answer(s + user("Yes"), n) for n, s in enumerate(starts)]
    assert [await talk.recalled(history) for history in histories] == [["0"], ["1"], ["2"], ["3"]]
    assert await talk.recalled(user("Edited") + histories[0][1:]) == []


async def test_conversations_that_end_at_once_each_keep_their_own(talk):
    def reply(body):
        call = Call("add", {"a": int(body["messages"][0]["content"]), "b": 0})
        return Reply("Done.") if results(body) else Reply(calls=[call])

    talk.upstream.default = reply
    histories = [user(str(n)) + said("Sure?") + user("Yes") for n in range(8)]
    await asyncio.gather(*(talk.gateway.chat("helper", messages=h) for h in histories))
    for number, history in enumerate(histories):
        assert await talk.recalled(history + said("Done.")) == [str(number)]


async def test_of_two_runs_that_cannot_be_told_apart_neither_is_chosen(talk):
    history = await talk.answer(user("Go"), 1)
    await talk.answer(user("Go"), 1)
    assert await talk.recalled(history) == ["1"]
    await talk.answer(user("Go"), 2)
    assert await talk.recalled(history) == []


async def test_a_regenerated_answer_has_its_own_results(talk):
    first, second = [await talk.answer(user("Go"), n, f"Try {n}") for n in (1, 2)]
    assert [await talk.recalled(first), await talk.recalled(second)] == [["1"], ["2"]]
    named = {"extra_headers": {"x-agentpier-conversation-id": "one"}}
    history, _ = [await talk.answer(user("Go"), n, **named) for n in (3, 4)]
    assert await talk.recalled(history, **named) == ["4"]


async def test_old_history_may_be_cut_off(talk):
    history = []
    for number in range(12):
        history = await talk.answer(history + user(f"Q{number}"), number)
    assert await talk.recalled(history) == [str(number) for number in range(12)]
    assert await talk.recalled(history[-4:]) == ["10", "11"]
    assert await talk.recalled(history[:1] + history[-4:]) == ["10", "11"]


async def test_a_repeated_exchange_has_each_result_once(talk):
    history = []
    for number in range(3):
        history = await talk.answer(history + user("Again"), number)
    assert await talk.recalled(history) == ["0", "1", "2"]
    assert await talk.recalled(history * 400) in (["0", "1", "2"], [])


async def test_remembered_and_handed_back_turns_mix(talk):
    tools = [function("ask")]
    history = await talk.answer(user("Go"), 1, tools=tools) + user("More")
    talk.upstream.script(Reply(calls=[Call("add", {"a": 2, "b": 0}), Call("ask")]))
    history += answer_calls(await talk.gateway.chat("helper", messages=history, tools=tools))
    history = await talk.answer(history, 3, tools=tools)
    assert await talk.recalled(history, tools=tools) == ["1", "2", "done", "3"]


async def test_a_request_without_server_tools_gets_none(talk):
    history = await talk.answer(user("Go"), 1)
    assert await talk.recalled(history, "helper:no-tools") == []
    assert await talk.recalled(history, "gpt-4o") == []


async def test_only_the_latest_fit_and_the_prompt_seldom_changes_its_start(talk, monkeypatch):
    monkeypatch.setattr(remembered_turns, "MAX_BYTES", 45_000)
    history, kept = [], []
    for number in range(8):
        flood = Call("flood", {"size": 10_000 + number})
        history = await talk.answer(history + user(f"Q{number}"), flood)
        kept.append([len(result) - 10_000 for result in await talk.recalled(history)])
    assert kept[3:] == [[0, 1, 2, 3], [3, 4], [3, 4, 5], [3, 4, 5, 6], [6, 7]]


async def test_turns_outlast_a_restart_but_not_their_time(tmp_path, upstream):
    def gateway(**env):
        return running(tmp_path, config(), openai_env(upstream) | env, {"kit.py": TOOLS})

    async with gateway() as first:
        history = await Talk(first, upstream).answer(user("Go"), 1)
    async with gateway(AP_CONTINUATION_TTL="0.01") as second:
        talk = Talk(second, upstream)
        history = await talk.answer(history + user("More"), 2)
        await asyncio.sleep(0.02)
        assert await talk.recalled(history) == ["1"]


async def test_another_replica_remembers(valkey, start, upstream):
    env = {"AP_VALKEY_URL": valkey.url}
    a, b = [Talk(await start_kitchen(start, upstream, env=env), upstream) for _ in "ab"]
    assert await b.recalled(await a.answer(user("Go"), 1)) == ["1"]


async def test_an_answer_without_tools_is_not_given_those_of_its_namesake(talk):
    await talk.answer(user("Ann") + said("Hi") + user("Yes"), 1)
    talk.upstream.script(Reply("Done."))
    await talk.gateway.chat("helper", "Yes")
    assert await talk.recalled(user("Yes") + said("Done.")) == []


async def test_a_prompt_that_is_refused_is_sent_again_with_less(talk):
    history = []
    for number in range(4):
        history = await talk.answer(history + user(f"Q{number}"), number)
    too_long = Failure(400, "The prompt is too long.")
    talk.upstream.default = lambda body: too_long if len(results(body)) > 1 else Reply("So.")
    await talk.gateway.chat("helper", messages=history + user("And?"))
    assert results(talk.upstream.last) == ["3"]
    assert [m["content"] for m in talk.upstream.last["messages"]].count("Done.") == 4

    talk.upstream.default = too_long
    assert (await talk.gateway.post("helper", messages=history + user("And?"))).status_code == 400


async def test_a_prompt_that_is_refused_for_another_reason_is_sent_once(talk):
    history = await talk.answer(user("Go"), 1)
    talk.upstream.script(Failure(400, "The temperature is out of range."))
    assert (await talk.gateway.post("helper", messages=history + user("And?"))).status_code == 400


async def test_remembered_turns_leave_most_of_a_token_budget(start, upstream):
    talk = Talk(await start_kitchen(start, upstream, token_budget=4000), upstream)
    history = await talk.answer(user("Go"), 1)
    history = await talk.answer(history + user("More"), Call("flood", {"size": 12_000}))
    assert await talk.recalled(history) == ["1"]
