import asyncio
from functools import partial

import pytest

from agentpier.core import cohorts
from agentpier.core.cohorts import Cohorts
from tests.support.clock import skip


@pytest.fixture(autouse=True)
def _no_hiccup_ends_the_wait(monkeypatch):
    monkeypatch.setattr(cohorts, "_LONGEST_WAIT", 600)


async def turns_of_beginning(arrivals, each_turn=lambda: None):
    """For so many pieces of work in each turn of the loop, the turn in which each begins."""
    gate, began = Cohorts(), []
    now = [0]
    for now[0], count in enumerate([*arrivals, *[0] * 20]):
        for _ in range(count):
            gate.begin(lambda: began.append(now[0]))
        each_turn()
        await asyncio.sleep(0)
    return began


async def test_work_that_comes_alone_begins_at_once():
    assert await turns_of_beginning([1, 1, 0, 1]) == [0, 1, 3]


async def test_work_that_trickles_in_behind_a_cohort_begins_together():
    assert await turns_of_beginning([3, 1, 1, 0, 1]) == [0, 0, 0, 8, 8, 8]


async def test_after_a_crowd_work_begins_at_once_again():
    assert await turns_of_beginning([3, *[0] * 9, 1]) == [0, 0, 0, 10]


async def test_where_turns_are_slow_nothing_waits_for_more_than_one():
    assert await turns_of_beginning([2, 1, 1], partial(skip, 601)) == [0, 0, 1, 2]
