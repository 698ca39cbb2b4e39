"""A model that is stuck is told so and then stopped, and one that polls is not."""

from itertools import count

from agentpier.runners import guards
from tests.support.kitchen import results, start_kitchen, started
from tests.support.upstream import Call, Reply

SPELLINGS = ('{"a": 1, "b": 2}', '{"b":2,"a":1}')


def is_warned(request):
    return "same result" in results(request)[-1]


async def test_a_stuck_model_is_told_and_then_stopped(start, upstream):
    gateway, turns = await start_kitchen(start, upstream), count()
    upstream.default = lambda _: Reply(calls=[Call("add", SPELLINGS[next(turns) % 2])])
    response = await gateway.post("helper")
    assert (response.status_code, response.json()["error"]["code"]) == (422, "model_stuck")
    assert len(started(gateway)) == 20
    assert list(map(is_warned, upstream.requests[1:])) == [False] * 9 + [True] * 11


async def test_a_model_that_heeds_the_warning_goes_on(start, upstream):
    gateway = await start_kitchen(start, upstream, max_repeats=4)
    same, other = (
        Reply(calls=[Call("add", SPELLINGS[0])]),
        Reply(calls=[Call("add", {"a": 3, "b": 0})]),
    )
    upstream.script(*[same] * 4, other, *[same] * 4, Reply("3."))
    assert (await gateway.chat("helper")).choices[0].message.content == "3."


async def test_a_call_that_waits_or_whose_result_changes_can_poll(start, upstream, monkeypatch):
    counter = "from agentpier import tool\nseen = []\n@tool\ndef poll() -> int:\n"
    files = {"kit.py": counter + "    seen.append(0)\n    return len(seen)\n"}
    gateway = await start_kitchen(start, upstream, files=files, max_repeats=2)
    upstream.script(*[Reply(calls=[Call("poll")])] * 5, Reply("Ready."))
    assert (await gateway.post("helper")).status_code == 200

    monkeypatch.setattr(guards, "_WAIT_SECONDS", 0.005)
    gateway = await start_kitchen(start, upstream, max_repeats=2)
    upstream.script(*[Reply(calls=[Call("nap", {"seconds": 0.01})])] * 5, Reply("Ready."))
    assert (await gateway.post("helper")).status_code == 200 and not is_warned(upstream.last)


async def test_a_run_has_fifty_turns(start, upstream):
    gateway, turns = await start_kitchen(start, upstream), count()
    upstream.default = lambda _: Reply(calls=[Call("add", {"a": next(turns), "b": 0})])
    assert (await gateway.post("helper")).json()["error"]["code"] == "max_turns_exceeded"
    assert len(upstream.requests) == 50
