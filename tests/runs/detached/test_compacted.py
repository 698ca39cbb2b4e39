"""A compacted run that moves to another process."""

import asyncio

from tests.support.detached import calling, ended, submit
from tests.support.gateway import eventually
from tests.support.kitchen import results
from tests.support.long_job import Reader, ids_in
from tests.support.upstream import Call, Reply


async def test_it_pays_for_no_summary_twice_and_can_read_what_it_set_aside(site, upstream):
    reader = Reader(upstream, window=4000)
    long = [calling("look", f"{n} " + "word " * 250) for n in range(20)]
    never = Reply("Never.", after=asyncio.Event())
    reader.replies += [
        lambda _, reply=reply: never if reader.summaries else reply for reply in long
    ]
    async with site.gateway() as first:
        response = await submit(first)
        await eventually(lambda: reader.summaries and ids_in(upstream.last))
        lost, made = upstream.last, len(reader.turns)
        reader.replies.clear()
        reader.replies.append(Reply(calls=[Call("read_result", {"id": ids_in(lost)[0]})]))

    assert (await ended(await site.start(), response)).output_text == "Done."
    assert reader.turns[made] == lost and len(reader.summaries) == 1
    assert results(reader.turns[-1])[-1].startswith('call: look {"what": "0 word')
