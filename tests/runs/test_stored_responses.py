import json
import time
from base64 import b64decode
from pathlib import Path

import pytest

from agentpier.core.errors import InvalidRequest, NotFound
from agentpier.core.request import Caller
from agentpier.runs.stored_responses import StoredResponses
from tests.support.gateway import user
from tests.support.kitchen import results, start_kitchen
from tests.support.upstream import Reply

TTL = 1000


class Memory:
    def __init__(self):
        self.entries = {}
        self.reads = 0

    async def get(self, keys):
        self.reads += 1
        found = [self.entries.get(key, (None, 0)) for key in keys]
        return [value if expires > time.time() else None for value, expires in found]

    async def put(self, key, value, ttl, owner):
        self.entries[key] = value, time.time() + ttl

    async def delete(self, key):
        return self.entries.pop(key, None) is not None


@pytest.fixture
def memory():
    return Memory()


@pytest.fixture
def stored(memory):
    return StoredResponses(memory, TTL, Caller("team"), 32 << 20, lambda _: None)


def id_of(number):
    return f"resp_{number:024x}"


def reference(number):
    return {"type": "item_reference", "id": f"msg_{number:024x}0000"}


async def take_turn(stored, number):
    """Continue the conversation, and return the texts that came before."""
    previous = id_of(number - 1) if number else None
    earlier, turn = await stored.recall({"input": f"Q{number}", "previous_response_id": previous})
    output = [{"id": reference(number)["id"], "role": "assistant", "content": f"A{number}"}]
    await stored.save(id_of(number), turn, json.dumps({"output": output}).encode())
    return [item["content"] for item in earlier]


def conversation(turns):
    return [f"{side}{number}" for number in range(turns) for side in "QA"]


async def test_a_long_chain_is_stored_once_and_read_in_few_trips(stored, memory):
    for number in range(200):
        await take_turn(stored, number)
    memory.reads = 0
    assert await take_turn(stored, 200) == conversation(200)
    assert memory.reads <= 8
    assert max(len(value) for value, _ in memory.entries.values()) < 1500


async def test_a_conversation_that_goes_on_outlives_its_first_response(stored, monkeypatch):
    for number in range(12):
        monkeypatch.setattr(time, "time", lambda number=number: number * TTL * 0.45)
        assert await take_turn(stored, number) == conversation(number)
    with pytest.raises(NotFound):
        await stored.get(id_of(0))


async def test_a_response_can_be_continued_to_the_end_of_its_life(stored, memory, monkeypatch):
    now = 0
    for number, pause in enumerate([0.49, 0.99, 0.01, 0.99, 0.99, 0.5, 0.5, 0.99, 0]):
        monkeypatch.setattr(time, "time", lambda now=now: now)
        assert await take_turn(stored, number) == conversation(number)
        now += pause * TTL
    assert sum(value.count(b"Q0") for value, _ in memory.entries.values()) == 2


async def test_branches_share_what_came_before(stored, memory, monkeypatch):
    await take_turn(stored, 0)
    later = time.time() + TTL * 0.9
    monkeypatch.setattr(time, "time", lambda: later)
    for number in range(1, 20):
        _, turn = await stored.recall({"input": "Or?", "previous_response_id": id_of(0)})
        await stored.save(id_of(number), turn, b'{"output": []}')
    assert sum(value.count(b"Q0") for value, _ in memory.entries.values()) == 2


async def test_deleting_a_response_leaves_the_later_ones_whole(stored, memory):
    for number in range(3):
        await take_turn(stored, number)
    await stored.delete(id_of(1))
    with pytest.raises(InvalidRequest, match="was not found"):
        await take_turn(stored, 2)
    assert await take_turn(stored, 3) == conversation(3)
    await stored.delete(id_of(3))
    assert not any(b"Q3" in value for value, _ in memory.entries.values())


async def test_a_response_goes_when_its_start_is_evicted(stored, memory):
    for number in range(3):
        await take_turn(stored, number)
    link, record = sorted(key for key in memory.entries if key.endswith(id_of(0)))
    del memory.entries[link]
    assert await stored.get(id_of(2))
    del memory.entries[record]
    with pytest.raises(NotFound):
        await stored.get(id_of(2))
    with pytest.raises(InvalidRequest, match=f"An earlier response .* `{id_of(0)}`"):
        await take_turn(stored, 3)


@pytest.mark.parametrize(
    "body", [{"previous_response_id": id_of(39)}, {"input": [reference(n) for n in range(40)]}]
)
async def test_a_small_request_cannot_stand_for_a_huge_one(stored, memory, body):
    for number in range(40):
        await take_turn(stored, number)
    with pytest.raises(InvalidRequest, match="hold more than") as raised:
        await StoredResponses(memory, TTL, Caller("team"), 2000, lambda _: None).recall(body)
    assert raised.value.status == 413


async def test_what_the_first_release_stored_is_still_read(start, upstream):
    gateway = await start_kitchen(start, upstream)
    saved = json.loads(Path(__file__).with_name("released_values.json").read_text())
    for key, value in saved.items():
        await gateway.engine.state.values.put(key, b64decode(value), 60, "admin")
    upstream.default = Reply("So.")

    id = max(key.rpartition(":")[2] for key in saved if key.startswith("response:"))
    responses = gateway.openai.responses
    assert (await responses.retrieve(id)).output_text == "A1"
    for _ in range(2):
        id = (await responses.create(model="gpt-4o", input="And?", previous_response_id=id)).id
    sent = [message["content"] for message in upstream.last["messages"]]
    assert sent == [*conversation(2), "And?", "So.", "And?"]

    token = next(key.split(":")[1] for key in saved if key.startswith("continuation:"))
    id, function = f"call_aps{token}_0", {"name": "ask", "arguments": "{}"}
    messages = [
        *user("Mixed"),
        {"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": id, "content": "done"},
    ]
    await gateway.chat("helper", messages=messages)
    assert results(upstream.last) == ["3", "done"]


async def test_input_that_cannot_be_stored_fails_nothing(stored, memory):
    deep = []
    for _ in range(100_000):
        deep = [deep]
    for value in (deep, 10**30):
        part = {"type": "input_text", "text": "Hi", "cache_control": {"ttl": value}}
        _, turn = await stored.recall({"input": [{"role": "user", "content": [part]}]})
        await stored.save(id_of(0), turn, b"{}")
    assert not memory.entries


async def test_only_what_a_later_turn_reads_is_stored(stored):
    item = {"role": "assistant", "content": "Hi"}
    _, turn = await stored.recall({"input": [item | {"parsed": 10**30}]})
    await stored.save(id_of(0), turn, b'{"output": []}')
    assert (await stored.recall({"previous_response_id": id_of(0)}))[0] == [item]


async def test_many_references_are_read_a_few_at_a_time(stored, memory):
    for number in range(70):
        await take_turn(stored, number)
    memory.reads = 0
    await stored.recall(body := {"input": [reference(number) for number in range(70)]})
    assert [item["content"] for item in body["input"]] == conversation(70)[1::2]
    assert memory.reads == 9


async def test_references_are_resolved_in_one_read(stored, memory):
    for number in range(3):
        await take_turn(stored, number)
    memory.reads = 0
    body = {"input": [reference(2), {"role": "user", "content": "Hi"}, reference(0)]}
    await stored.recall(body)
    assert ([item["content"] for item in body["input"]], memory.reads) == (["A2", "Hi", "A0"], 1)


@pytest.mark.parametrize("items", [[reference(0)] * 2, [reference(n) for n in range(10_001)]])
async def test_references_cannot_multiply_a_request(stored, items):
    with pytest.raises(InvalidRequest, match="each only once"):
        await stored.recall({"input": items})
