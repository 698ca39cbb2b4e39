"""How runs that were under way in several crashes are tried, and what is no crash."""

import asyncio
from collections import Counter

import pytest

from agentpier.core.errors import Unavailable
from agentpier.runs import server_tools
from agentpier.runs.detached import journal, suspects
from tests.support.detached import calling, decide, ended, on_sqlite, record_of, submit, waiting
from tests.support.upstream import Reply


async def test_the_groups_shrink_until_a_suspect_is_alone(monkeypatch):
    for crashes, terms in suspects._TRIES.items():
        monkeypatch.setitem(suspects._TRIES, crashes, terms._replace(calm_seconds=0))
    line, at_work, most = suspects.Suspects(), [], Counter()

    async def work(crashes):
        async with line.turn(crashes):
            at_work.append(crashes)
            for each in set(at_work):
                most[each] = max(most[each], len(at_work))
            for _ in range(1000):
                await asyncio.sleep(0)
            at_work.remove(crashes)

    for crashes, count in ((1, 200), (2, 200), (3, 20)):
        await asyncio.gather(*map(work, [crashes] * count))
    await asyncio.gather(*map(work, [4, 2, 5, 3, 4, 5]))
    assert most == {1: 200, 2: 120, 3: 10, 4: 1, 5: 1}


@on_sqlite
@pytest.mark.parametrize(("outages", "code"), [(4, None), (5, "toolset_unavailable")])
async def test_waking_at_a_bad_moment_is_no_crash(site, upstream, monkeypatch, outages, code):
    monkeypatch.setattr(journal, "_SETBACK_SECONDS", 0)
    gateway = await site.start()
    upstream.script(calling("risky"), calling("risky", "again"))
    upstream.default = Reply("Done.")
    turn, context, seen, left = suspects.Suspects.turn, server_tools._context, set(), [0]

    async def failing(*arguments):
        if left[0]:
            left[0] -= 1
            raise Unavailable("It is down.", code="toolset_unavailable")
        return await context(*arguments)

    monkeypatch.setattr(server_tools, "_context", failing)
    monkeypatch.setattr(suspects.Suspects, "turn", lambda line, n: seen.add(n) or turn(line, n))
    response = await submit(gateway)
    for count in (4, outages):  # Each wait has its own tries.
        (approval,) = await waiting(gateway)
        left[0] = count
        await decide(gateway, approval)
    await ended(gateway, response)
    assert ((await record_of(gateway, response)).get("error_code"), seen) == (code, {0})
