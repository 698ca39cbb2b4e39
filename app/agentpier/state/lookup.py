"""Finds runs wherever they are: in this process, on another replica, or in the archive."""

import heapq
from collections.abc import Awaitable, Callable, Iterable

from msgspec import convert, json, structs, to_builtins

from agentpier.core.messages import Json
from agentpier.core.run import RunSummary
from agentpier.state import records
from agentpier.state.archive import Archive
from agentpier.state.interface import RunPage, RunQuery
from agentpier.state.peers import Peers


class Lookup:
    def __init__(
        self,
        archive: Archive,
        peers: Peers,
        held: Callable[[], list[RunSummary]],
        held_run: Callable[[str], Awaitable[tuple[str, str] | None]],
    ) -> None:
        """`held` lists this process's runs that are under way or still wait to be written.

        `held_run` gives the head and the detail of one of them.
        """
        self._archive = archive
        self._peers = peers
        self._held = held
        self._held_run = held_run
        peers.answerers.update(page=self._answer_page, run=self._answer_run)

    async def page(self, query: RunQuery) -> RunPage:
        # Read in the order that a run moves, so that none is missed and its latest state wins.
        others = await self._peers.ask("page", to_builtins(query))
        live = [run for each in convert(others, list[list[RunSummary]]) for run in each]
        found = {run.id: run for run in live + self._own_page(query)}
        stored = await self._archive.page(query, query.limit + 1)
        holders = {run.holder for run in stored if run.holder and run.id not in found}
        living = await self._archive.living(holders) if holders else set()
        for run in stored:
            if not records.is_unfinished(run):
                found[run.id] = run
            elif run.id not in found:
                found[run.id] = _as_it_stands(run, living)
        runs = _latest(found.values(), query)
        cursor = _position(runs[-2]) if len(runs) > query.limit else None
        return RunPage([run for run in runs[: query.limit] if records.matches(query, run)], cursor)

    async def stored(self, query: RunQuery) -> list[RunSummary]:
        return _latest(await self._archive.page(query, query.limit), query)

    async def get(self, run_id: str, scope: str | None = None) -> Json | None:
        own = await self._held_run(run_id)
        found = own or await self._archive.get(run_id)
        if not own and (found is None or records.is_unfinished(_summary(found))):
            others = await self._peers.ask("run", {"id": run_id})
            held = filter(None, convert(others, list[tuple[str, str] | None]))
            found = next(held, None) or await self._archive.get(run_id)
        if found is None:
            return None
        if scope not in (None, (summary := _summary(found)).key):
            return None
        if records.is_unfinished(summary):
            living = await self._archive.living({summary.holder}) if summary.holder else set()
            found = json.encode(_as_it_stands(summary, living)).decode(), found[1]
        return records.expand(*found)

    def _own_page(self, query: RunQuery) -> list[RunSummary]:
        return _latest([run for run in self._held() if records.matches(query, run)], query)

    async def _answer_page(self, question: Json) -> list[RunSummary]:
        return self._own_page(convert(question, RunQuery))

    async def _answer_run(self, question: Json) -> tuple[str, str] | None:
        return await self._held_run(question["id"])


def _summary(found: tuple[str, str]) -> RunSummary:
    return json.decode(found[0], type=RunSummary)


def _as_it_stands(unfinished: RunSummary, living: set[str]) -> RunSummary:
    run = structs.replace(unfinished, holder=None)
    if unfinished.holder in living or unfinished.outcome == "running":
        return structs.replace(run, outcome="running", error_code=None, duration_ms=None)
    return run


def _position(run: RunSummary) -> str:
    return records.position(run.started, run.id)


def _latest(runs: Iterable[RunSummary], query: RunQuery) -> list[RunSummary]:
    """One more than a page, which shows whether another page follows."""
    low, high = records.bounds(query)
    placed = {place: run for run in runs if low <= (place := _position(run)) < high}
    return [placed[place] for place in heapq.nlargest(query.limit + 1, placed)]
