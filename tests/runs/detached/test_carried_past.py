"""A run that wakes has the history that it began with, though the store has lost that since."""

import asyncio
import time

from agentpier.runs.detached import stint
from tests.support.detached import (
    as_key,
    calling,
    decide,
    ended,
    on_sqlite,
    record_of,
    submit,
    waiting,
)
from tests.support.gateway import eventually, user
from tests.support.kitchen import results
from tests.support.long_job import SUMMARY, Reader, ids_in
from tests.support.upstream import Call, Reply

ASK = [{"type": "function", "name": "ask", "parameters": {"type": "object", "properties": {}}}]


def losing_values(gateway, monkeypatch):
    """Gives a function that does to the values stored until then what a day would."""
    values, keys = gateway.engine.state.values, set()

    def noting(put):
        def put_and_note(key, *rest):
            keys.add(key)
            return put(key, *rest)

        return put_and_note

    for name in ("put", "put_durably"):
        monkeypatch.setattr(values, name, noting(getattr(values, name)))

    async def lose():
        for key in [key for key in keys if not key.startswith("started:")]:
            await values.delete(key)

    return lose


async def after_a_mixed_turn(gateway, upstream):
    """A run that waits, and continues two responses: an answer, and a turn that called `ask`."""
    mixed = Reply(calls=[Call("act", {"what": "second"}), Call("ask")])
    upstream.script(calling("act", "first"), Reply("One."), mixed, calling("risky"))
    last = await submit(gateway, background=False, tools=ASK)
    last = await submit(gateway, background=False, tools=ASK, previous_response_id=last.id)
    told = [{"type": "function_call_output", "call_id": last.output[0].call_id, "output": "told"}]
    return await submit(gateway, input=told, tools=ASK, previous_response_id=last.id)


async def test_responses_continuations_and_remembered_turns(site, upstream, monkeypatch):
    async with site.gateway() as gateway:
        lose = losing_values(gateway, monkeypatch)
        response = await after_a_mixed_turn(gateway, upstream)
        (approval,) = await waiting(gateway)
        before = upstream.last["messages"]
        await lose()
    upstream.script(Reply("Done."), Reply("More."))
    gateway = await site.start()
    await decide(gateway, approval)
    assert (await ended(gateway, response)).output_text == "Done."
    assert upstream.last["messages"][: len(before)] == before
    assert results(upstream.last) == ["act did first", "act did second", "told", "risky did it"]
    later = await submit(gateway, background=False, tools=ASK, previous_response_id=response.id)
    assert (later.output_text, "One." in str(upstream.last)) == ("More.", True)


@on_sqlite
async def test_what_is_too_large_to_carry_is_read_again(site, upstream, monkeypatch):
    monkeypatch.setattr(stint, "_RECALLED_SHARE", 2**40)
    gateway = await site.start()
    lose = losing_values(gateway, monkeypatch)
    response = await after_a_mixed_turn(gateway, upstream)
    (approval,) = await waiting(gateway)
    await lose()
    await decide(gateway, approval)
    await ended(gateway, response)
    assert (await record_of(gateway, response))["error_code"] == "continuation_expired"
    assert "risky it" not in site.starts


@on_sqlite
async def test_a_kept_summary(site, upstream, monkeypatch):
    reader, gateway = Reader(upstream), await site.start()
    lose = losing_values(gateway, monkeypatch)
    asked = {"context_management": [{"type": "compaction", "compact_threshold": 2000}]}
    create = as_key(gateway).chat.completions.create
    history = [*user("word " * 3000), {"role": "assistant", "content": "Yes."}, *user("And?")]
    await create(model="steady", messages=history, extra_body=asked)
    history += [{"role": "assistant", "content": "Done."}, *user("Go")]
    reader.replies.append(calling("risky"))
    answer = asyncio.create_task(create(model="steady", messages=history, extra_body=asked))
    (approval,) = await waiting(gateway)
    await lose()
    await decide(gateway, approval)
    await answer
    assert len(reader.summaries) == 1 and SUMMARY in reader.prompt


@on_sqlite
async def test_a_result_that_was_cut_can_be_read_after_a_wait(site, upstream):
    site.env["AP_CONTINUATION_TTL"] = "0.05"
    site.profile["max_result_chars"] = 300
    gateway = await site.start()
    upstream.script(calling("look", "word " * 70 + "end"), calling("risky"))
    response = await submit(gateway)
    (approval,) = await waiting(gateway)
    await eventually(lambda: time.time() > approval["created_at"] + 0.05)
    read = Call("read_result", {"id": ids_in(upstream.last)[0], "offset": 300})
    upstream.script(Reply(calls=[read]), Reply("Done."))
    await decide(gateway, approval)
    await ended(gateway, response)
    assert "word end" in results(upstream.last)[-1]
