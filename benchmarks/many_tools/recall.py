"""How many of the tools that a task needs are found by searching once for each of its steps."""

import re
from collections.abc import Mapping, Sequence

import bm25s

from benchmarks.many_tools.stage import Json, Script, Stage

Found = list[set[str]]
"""For each task, the tools that were found, by their servers' names for them."""


def plain_bm25(servers: Mapping[str, list[Json]], tasks: Sequence[Json]) -> Found:
    def words(text: str) -> list[str]:
        return re.findall(r"[a-z0-9]+", text.lower()) or ["?"]

    tools = [tool for listed in servers.values() for tool in listed]
    ranker = bm25s.BM25()
    texts = [f"{tool['name']} {tool.get('description') or ''}" for tool in tools]
    ranker.index(list(map(words, texts)), show_progress=False)

    def best(step: str) -> list[str]:
        return [
            tools[at]["name"] for at in (-ranker.get_scores(words(step))).argsort(kind="stable")[:8]
        ]

    return [{name for step in task["steps"] for name in best(step)} for task in tasks]


async def by_gateway(
    stage: Stage, profile: str, tasks: Sequence[Json]
) -> tuple[Found, list[float]]:
    """Also gives the milliseconds that each search took, by the gateway's events."""

    def search(steps: list[str], names: set[str]) -> Script:
        for step in steps:
            [result] = yield [("search_tools", {"query": step})]
            # A name that two servers share has its server's name before it.
            names.update(line[2:].rpartition("__")[2] for line in result.splitlines()[1:])

    found: Found = [set() for _ in tasks]
    times = []
    for task, names in zip(tasks, found, strict=True):
        events = await stage.play(profile, search(task["steps"], names))
        times += [event["duration_ms"] for event in events if event["type"] == "agent.tool.end"]
    return found, times


def recall(found: Found, tasks: Sequence[Json]) -> float:
    needed = [set(task["tools"]) for task in tasks]
    return sum(len(a & b) for a, b in zip(needed, found, strict=True)) / sum(map(len, needed))
