import asyncio
import json
import os
import random
import resource
import signal
import time
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

import aiohttp

from benchmarks.gateways import Site, agentpier
from benchmarks.processes import Process
from benchmarks.soak.detached_runs import AS_TEAM, CALL_USD, WORDS, Model, config
from benchmarks.soak.rig import AUTHORIZATION, Report
from tests.support.valkey import ValkeyServer

RUNS, KILLS = 1000, 50
_LIFE_SECONDS = (0.05, 1.5)
"""How long after a start the next kill comes."""
_PAUSE_SECONDS = 16
_PATIENCE_SECONDS = 240
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_CUT_OFF = (aiohttp.ClientError, TimeoutError)

Json = dict[str, Any]


async def crashes(directory: Path, scale: float, report: Report) -> None:
    """1,000 background runs with tools and approvals under 50 kills, on SQLite and on Valkey."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8 * RUNS), most))
    print("  One process, on SQLite:")
    await _soak(directory / "sqlite", [{}], scale, report)
    print("  Two replicas, of which one is also paused:")
    async with ValkeyServer(directory / "valkey") as valkey:
        await _soak(directory / "replicas", [{"AP_VALKEY_URL": valkey.url}] * 2, scale, report)


class Clients:
    """They send each request to any replica, and again until it is answered."""

    def __init__(self, session: aiohttp.ClientSession, replicas: list[Process]) -> None:
        self.seen: dict[str, list[Json]] = {}
        """By prompt, the events that its viewer got over all its connections."""
        self.listed: defaultdict[str, set[str]] = defaultdict(set)
        self.approved: Counter[str] = Counter()
        self.decided: set[str] = set()
        self._session = session
        self._replicas = replicas

    @property
    def completed(self) -> set[str]:
        lasts = {prompt: events[-1]["type"] for prompt, events in self.seen.items() if events}
        return {prompt for prompt, last in lasts.items() if last == "response.completed"}

    def _ask(self, method: str, path: str, **options: Any) -> Any:
        return self._session.request(method, random.choice(self._replicas).url + path, **options)

    async def read(self, path: str, headers: dict[str, str] = AUTHORIZATION) -> bytes:
        async with self._ask("GET", path, headers=headers) as answer:
            answer.raise_for_status()
            return await answer.read()

    async def watch(self, prompt: str, delay: float) -> None:
        await asyncio.sleep(delay)
        events = self.seen[prompt] = []
        while not (events and events[-1]["type"] in _LAST_EVENTS):
            if events:
                query = f"stream=true&starting_after={events[-1]['sequence_number']}"
                path = f"/v1/responses/{events[0]['response']['id']}?{query}"
                request = self._ask("GET", path, headers=AS_TEAM)
            else:
                body = {"model": "helper", "input": prompt, "background": True, "stream": True}
                headers = AS_TEAM | {"idempotency-key": prompt}
                request = self._ask("POST", "/v1/responses", json=body, headers=headers)
            with suppress(*_CUT_OFF):
                async with request as answer:
                    async for line in answer.content:
                        if line.startswith(b"data: ") and line.endswith(b"\n"):
                            events.append(json.loads(line[6:]))
            await asyncio.sleep(random.uniform(0.1, 0.5))

    async def approve_all(self) -> None:
        while True:
            with suppress(*_CUT_OFF):
                waiting = json.loads(await self.read("/approvals"))["data"]
                await asyncio.gather(*map(self._approve, waiting))
            await asyncio.sleep(0.3)

    async def _approve(self, approval: Json) -> None:
        prompt, path = approval["arguments"]["run"], f"/approvals/{approval['id']}"
        self.listed[prompt].add(approval["id"])
        self.decided.add(prompt)
        with suppress(*_CUT_OFF):
            body = {"decision": "approve"}
            async with self._ask("POST", path, json=body, headers=AUTHORIZATION) as answer:
                self.approved[prompt] += answer.ok


async def _soak(
    directory: Path, stores: list[dict[str, str]], scale: float, report: Report
) -> None:
    runs, kills = max(round(RUNS * scale), 1), max(round(KILLS * scale), 1)
    starts, logs = directory / "starts", list[str]()
    async with AsyncExitStack() as stack:
        model = await stack.enter_async_context(Model(pace=0.02))
        sites = [Site(directory / f"gateway{n}", model.url) for n in range(len(stores))]
        replicas = [
            stack.enter_context(agentpier(site, config(site, starts, 0.1), variables))
            for site, variables in zip(sites, stores, strict=True)
        ]
        timeout = aiohttp.ClientTimeout(total=None, sock_read=20)
        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=timeout)
        clients = Clients(await stack.enter_async_context(session), replicas)
        stack.callback(asyncio.create_task(clients.approve_all()).cancel)

        viewers: list[asyncio.Task[None]] = []
        for kill in range(kills):
            life = random.uniform(*_LIFE_SECONDS)
            for number in range(kill, runs, kills):
                viewers.append(asyncio.create_task(clients.watch(str(number), random.random())))
            await asyncio.sleep(life)
            victim = random.choice(replicas)
            if len(replicas) > 1 and kill == kills // 2:
                os.kill(victim.pid, signal.SIGSTOP)
                await asyncio.sleep(_PAUSE_SECONDS)
                os.kill(victim.pid, signal.SIGCONT)
                await asyncio.sleep(2)
            os.kill(victim.pid, signal.SIGKILL)
            await asyncio.to_thread(victim.__exit__)
            logs.append(victim.log.read_text())
            await asyncio.to_thread(victim.__enter__)
        calm = time.monotonic()
        _, unfinished = await asyncio.wait(viewers, timeout=_PATIENCE_SECONDS)
        report.show("runs, and kills", f"{runs}, {kills}")
        report.show("s from the last start to the last run's end", time.monotonic() - calm)
        report.at_most("runs that did not end", len(unfinished), 0)
        for viewer in unfinished:
            viewer.cancel()
        await _judge_answers(clients, report)
        _judge_tools(clients, model, Counter(starts.read_text().splitlines()), report)
        await _judge_charges(clients, model, report)
        logs += [replica.log.read_text() for replica in replicas]
        if tracebacks := [log[log.index("Traceback") :] for log in logs if "Traceback" in log]:
            print(tracebacks[0][:3000])
        report.at_most("logs with a traceback", len(tracebacks), 0)


async def _judge_answers(clients: Clients, report: Report) -> None:
    unequal = wrong = emptied = 0
    failures: Counter[str] = Counter()
    for prompt, events in clients.seen.items():
        if not events or events[-1]["type"] not in _LAST_EVENTS:
            continue
        response = events[-1]["response"]
        whole = await clients.read(f"/v1/responses/{response['id']}?stream=true", AS_TEAM)
        again = [json.loads(line[6:]) for line in whole.splitlines() if line[:6] == b"data: "]
        numbers = [event["sequence_number"] for event in events]
        unequal += events != again or numbers != list(range(len(events)))
        if response["status"] != "completed":
            failures[events[-2].get("code", response["status"])] += 1
            continue
        text = "".join(part["text"] for item in response["output"] for part in item["content"])
        wrong += text != "One moment please.\n\n" * 2 + f"{prompt} {WORDS}"
        emptied += any(item["status"] == "incomplete" for item in response["output"])
    report.at_most("viewers that missed an event, or got one twice", unequal, 0)
    report.show("streams that took back a lost call's words", emptied)
    report.at_most("wrong answers", wrong, 0)
    report.at_most("runs given up as the cause of the kills", failures.pop("run_crashed", 0), 0)
    report.at_most(f"runs that failed otherwise {dict(failures) or ''}", failures.total(), 0)


def _judge_tools(clients: Clients, model: Model, starts: Counter[str], report: Report) -> None:
    twice = [start for start, count in starts.items() if count > 1]
    report.at_most("tools that started twice", sum(s[:4] != "look" for s in twice), 0)
    report.show("read-only tools that were repeated", sum(s[:4] == "look" for s in twice))
    ran = {start.split()[1] for start in starts if start.startswith("risky")}
    report.at_most("tools that ran unapproved", len(ran - clients.decided), 0)
    report.at_most("approvals that were lost", len(clients.completed - ran - model.unknown), 0)
    again = [len(ids) > 1 or clients.approved[prompt] > 1 for prompt, ids in clients.listed.items()]
    report.at_most("approvals that were asked for twice", sum(again), 0)
    report.show("approved tools whose outcome was unknown", len(model.unknown))


async def _judge_charges(clients: Clients, model: Model, report: Report) -> None:
    """In model calls, each of which has the same price. Every run needs three."""
    spent = json.loads(await clients.read("/usage/balance?key=team"))["spent_usd"]
    (usage,) = json.loads(await clients.read("/usage?group_by=key&key=team"))["data"]
    runs, cursor = [], ""
    while cursor is not None:
        page = json.loads(await clients.read(f"/runs?limit=1000{cursor}"))
        runs, cursor = runs + page["data"], page["next_cursor"] and f"&cursor={page['next_cursor']}"
    in_runs = sum(run.get("cost_usd", 0) for run in runs)
    charged, summed, in_runs = (
        round(usd / CALL_USD) for usd in (spent, usage["cost_usd"], in_runs)
    )
    report.show("model calls made, and charged", f"{model.calls}, {charged}")
    report.at_most("charges that were lost", max(3 * len(clients.completed) - charged, 0), 0)
    report.at_most("charges beyond three a run", max(charged - 3 * len(clients.seen), 0), 0)
    report.at_most("calls by which the balance and /runs differ", abs(charged - in_runs), 0)
    report.at_most("calls by which /usage and /runs differ", abs(summed - in_runs), 0)
    ids = {
        events[0]["response"]["id"].replace("resp_", "run_")
        for events in clients.seen.values()
        if events
    }
    others = [run for run in runs if run["id"] not in ids]
    causes = Counter(run.get("error_code", run["outcome"]) for run in others)
    report.show(f"requests that were refused {dict(causes) or ''}", len(others))
    report.at_most("runs that /runs lacks", len(ids) - len(runs) + len(others), 0)
    report.at_most("runs that no viewer knows", sum(bool(run["iterations"]) for run in others), 0)
    report.at_most("runs too many or too few in /usage", abs(usage["runs"] - len(runs)), 0)
    report.at_most("runs left `running`", sum(run["outcome"] == "running" for run in runs), 0)
