"""`eval`: every case against every model."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median

from rich import box
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Column, Table

from agentpier.cli import terminal
from agentpier.cli.cases import Case, read_suite
from agentpier.cli.engine_thread import EngineThread
from agentpier.cli.preflight import preflight
from agentpier.config.setup import Sources
from agentpier.core.errors import AgentpierError
from agentpier.core.events import Event, InputRequest, LlmEnd, ToolIntent
from agentpier.core.messages import Json
from agentpier.routing.resolver import AUTO


@dataclass
class Trial:
    model: str
    case: str
    passed: bool = False
    failures: list[str] = field(default_factory=list)
    answer: str = ""
    tools: list[str] = field(default_factory=list)
    seconds: float = 0
    cost_usd: float | None = None


def evaluate(
    sources: Sources,
    path: Path,
    models: Sequence[str],
    *,
    concurrency: int,
    approved: Sequence[str],
    as_json: bool,
) -> bool:
    """Whether every case passed on every model."""
    suite = read_suite(path)
    models = list(dict.fromkeys(models or suite.models or [AUTO]))
    preflight(sources, models)
    pairs = [(model, case) for model in models for case in suite.cases]
    screen = terminal.console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal)
    with EngineThread(sources, approved) as session, bar:
        task = bar.add_task("Running", total=len(pairs))
        running = session.submit(_try_all(session, pairs, concurrency, lambda: bar.advance(task)))
        try:
            trials = running.result()
        finally:
            running.cancel()
    totals = [_total(model, [t for t in trials if t.model == model]) for model in models]
    has_passed = all(trial.passed for trial in trials)
    if as_json:
        results = [asdict(trial) for trial in trials]
        terminal.show_json({"passed": has_passed, "models": totals, "results": results})
    else:
        _show(trials, totals)
    return has_passed


async def _try_all(
    session: EngineThread,
    pairs: list[tuple[str, Case]],
    concurrency: int,
    on_done: Callable[[], None],
) -> list[Trial]:
    places = asyncio.Semaphore(concurrency)

    async def in_turn(model: str, case: Case) -> Trial:
        async with places:
            trial = await _try(session, model, case)
        on_done()
        return trial

    return await asyncio.gather(*(in_turn(*pair) for pair in pairs))


async def _try(session: EngineThread, model: str, case: Case) -> Trial:
    trial = Trial(model, case.name or terminal.one_line(case.prompt, 50))

    def on_event(event: Event) -> None:
        if isinstance(event, ToolIntent):
            trial.tools.append(event.tool or event.tool_name)
        elif isinstance(event, InputRequest):
            session.decide_unattended(event)
        elif isinstance(event, LlmEnd) and event.cost_usd is not None:
            trial.cost_usd = (trial.cost_usd or 0) + event.cost_usd  # A failed run costs too.

    said = {"system": case.system, "user": case.prompt}
    messages = [{"role": role, "content": text} for role, text in said.items() if text]
    started = time.monotonic()
    try:
        result = await session.agent.run(
            messages, on_event=on_event, **case.params | {"model": model}
        )
    except AgentpierError as error:
        trial.failures = [f"{error.code}: {error.message}"]
    else:
        trial.answer, trial.cost_usd = result.text, result.cost_usd
        failures = case.expect.failures(result.text, trial.tools)
        trial.failures = [f"The answer {failure}." for failure in failures]
    trial.seconds, trial.passed = round(time.monotonic() - started, 3), not trial.failures
    return trial


def _total(model: str, trials: list[Trial]) -> Json:
    costs = [trial.cost_usd for trial in trials if trial.cost_usd is not None]
    return {
        "model": model,
        "passed": sum(trial.passed for trial in trials),
        "cases": len(trials),
        "median_seconds": round(median(trial.seconds for trial in trials), 3),
        "cost_usd": sum(costs) if costs else None,
    }


def _show(trials: list[Trial], totals: list[Json]) -> None:
    for trial in (trial for trial in trials if not trial.passed):
        terminal.show(f"FAIL {trial.case} ({trial.model})")
        for line in (*trial.failures, *([f"It said: {trial.answer}"] if trial.answer else [])):
            terminal.show(f"     {terminal.one_line(line, 300)}")
    titles = ("passed", "median time", "cost")
    figures = (Column(title, justify="right", overflow="fold") for title in titles)
    table = Table(Column("model", overflow="fold"), *figures, box=box.SIMPLE_HEAD, pad_edge=False)
    for total in totals:
        table.add_row(
            terminal.printable(total["model"]),
            f"{total['passed']}/{total['cases']}",
            f"{total['median_seconds']:.2f} s",
            terminal.dollars(total["cost_usd"]),
            style="green" if total["passed"] == total["cases"] else "red",
        )
    terminal.console().print(table)
