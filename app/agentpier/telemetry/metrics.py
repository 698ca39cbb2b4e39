"""Prometheus metrics. Every series of a run carries its `runner_source`.

Runs add to plain numbers, and a scrape turns those into the client library's families. Its own
counters take a lock and check their labels on each update, which was a twentieth of a request.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate

from msgspec import Struct, field
from prometheus_client import CollectorRegistry, Gauge, ProcessCollector
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from agentpier.core.events import LlmEnd, LlmRetry, ToolEnd, ToolRejected
from agentpier.core.run import Run

Labels = tuple[str, ...]
_Samples = Iterable[tuple[Labels, float]]

MAX_NAMES = 200
OTHER = "other"
_SOURCE = "runner_source"
_COUNTED = frozenset({LlmEnd, LlmRetry, ToolEnd, ToolRejected})
_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0)
_BOUNDS = (*map(str, _SECONDS), "+Inf")


class _Durations(Struct):
    counts: list[int] = field(default_factory=lambda: [0] * len(_BOUNDS))
    total: float = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(_SECONDS, seconds)] += 1
        self.total += seconds


class _Source(Struct):
    in_flight: int = 0
    durations: _Durations = field(default_factory=_Durations)
    first_tokens: _Durations = field(default_factory=_Durations)


class _Calls(Struct):
    """Those of one model, so that a call finds all its series in one lookup."""

    successes: int = 0
    errors: int = 0
    input: int = 0
    output: int = 0
    cached: int = 0
    cost: float | None = None


class _Names(set[str]):
    """Label values that callers could otherwise multiply: only proven ones, and only so many."""

    def label(self, proven: str | None) -> str:
        if proven and len(self) < MAX_NAMES:
            self.add(proven)
        return proven if proven and proven in self else OTHER


class Metrics(Collector):
    def __init__(self, has_store_problem: Callable[[], bool]) -> None:
        self._sources: defaultdict[str, _Source] = defaultdict(_Source)
        self._runs: defaultdict[Labels, int] = defaultdict(int)
        self._calls: defaultdict[Labels, _Calls] = defaultdict(_Calls)
        self._retries: defaultdict[Labels, int] = defaultdict(int)
        self._tools: defaultdict[Labels, int] = defaultdict(int)
        self._tool_durations: defaultdict[Labels, _Durations] = defaultdict(_Durations)
        self._models = _Names()
        self._tool_names = _Names()
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Gauge(
            "agentpier_state_up", "Whether the store can be read and written.", registry=registry
        ).set_function(lambda: not has_store_problem())
        registry.register(self)

    def start(self, run: Run) -> None:
        self._sources[run.source].in_flight += 1

    def leave(self, run: Run) -> None:
        """A detached run is counted, with all its calls, by the process in which it ends."""
        self._sources[run.source].in_flight -= 1

    def finish(self, run: Run) -> None:
        source = run.source
        for event in run.events:
            if type(event) not in _COUNTED:
                continue
            if type(event) is LlmEnd:
                self._count_call(source, event)
            elif type(event) is LlmRetry:
                model = event.model if event.model in self._models else OTHER
                self._retries[source, event.provider, model] += 1
            elif type(event) is ToolEnd or type(event) is ToolRejected:
                self._count_tool(source, event)
        model = run.model if run.model and run.model in self._models else OTHER
        self._runs[source, run.route, run.provider or "none", model, run.outcome] += 1
        of_source = self._sources[source]
        of_source.in_flight -= 1
        of_source.durations.observe(run.duration_seconds or 0)
        if run.first_token_seconds is not None:
            of_source.first_tokens.observe(run.first_token_seconds)

    def _count_call(self, source: str, call: LlmEnd) -> None:
        if (model := call.model) not in self._models:
            model = self._models.label(model) if call.error is None else OTHER
        calls = self._calls[source, call.provider, model]
        if call.error:
            calls.errors += 1
        else:
            calls.successes += 1
        calls.input += call.input_tokens or 0
        calls.output += call.output_tokens or 0
        calls.cached += call.cached_tokens or 0
        if call.cost_usd is not None:
            calls.cost = (calls.cost or 0.0) + call.cost_usd

    def _count_tool(self, source: str, event: ToolEnd | ToolRejected) -> None:
        tool = self._tool_names.label(event.tool)
        if isinstance(event, ToolRejected):
            self._tools[source, tool, "rejected"] += 1
            return
        self._tools[source, tool, "error" if event.error else "success"] += 1
        if event.duration_ms is not None and not event.meta:
            self._tool_durations[source, tool].observe(event.duration_ms / 1000)

    def collect(self) -> Iterator[Metric]:
        """A scrape runs in a thread, so it reads copies of the tables."""
        sources: dict[Labels, _Source] = {(name,): s for name, s in self._sources.copy().items()}
        calls, model = self._calls.copy().items(), ("provider", "model")

        runs = _with_zeros(self._runs, "cancelled")
        yield _counter("runs", "Finished runs.", ("route", *model, "outcome"), runs)
        tokens = [((*at, "input"), c.input) for at, c in calls if c.input]
        tokens += [((*at, "output"), c.output) for at, c in calls if c.output]
        yield _counter("tokens", "Tokens, in and out.", (*model, "direction"), tokens)
        cached = [(at, c.cached) for at, c in calls if c.cached]
        yield _counter("cached_tokens", "Input tokens that were cached.", model, cached)
        costs = [(at, c.cost) for at, c in calls if c.cost is not None]
        yield _counter("cost_usd", "Spend on calls with a known price.", model, costs)
        ends = [((*at, "success"), c.successes) for at, c in calls]
        ends += [((*at, "error"), c.errors) for at, c in calls]
        yield _counter("llm_calls", "Model calls.", (*model, "outcome"), ends)
        retries = self._retries.copy().items()
        yield _counter("llm_retries", "Retries and fallbacks, by their target.", model, retries)
        tools = _with_zeros(self._tools, "rejected")
        yield _counter("tool_calls", "Server tool calls.", ("tool", "outcome"), tools)

        times = {at: source.durations for at, source in sources.items()}
        yield _histogram("run_duration", "From a request to its end.", (), times)
        times = {at: source.first_tokens for at, source in sources.items()}
        yield _histogram("time_to_first_token", "Until a model first answers.", (), times)
        times = self._tool_durations.copy()
        yield _histogram("tool_duration", "A tool's own time.", ("tool",), times)

        in_flight = GaugeMetricFamily("agentpier_runs_in_flight", "Runs now.", labels=[_SOURCE])
        for at, source in sources.items():
            in_flight.add_metric(at, source.in_flight)
        yield in_flight


def _with_zeros(counts: dict[Labels, int], other_outcome: str) -> _Samples:
    """`rate()` cannot see a series' first count, so all outcomes appear as soon as one does."""
    counts, outcomes = counts.copy(), ("success", "error", other_outcome)
    zeros = {(*labels[:-1], outcome): 0 for labels in counts for outcome in outcomes}
    return (zeros | counts).items()


def _counter(name: str, help: str, labels: Labels, samples: _Samples) -> Metric:
    family = CounterMetricFamily(f"agentpier_{name}", help, labels=(_SOURCE, *labels))
    for values, count in samples:
        family.add_metric(values, count)
    return family


def _histogram(name: str, help: str, labels: Labels, series: dict[Labels, _Durations]) -> Metric:
    family = HistogramMetricFamily(f"agentpier_{name}_seconds", help, labels=(_SOURCE, *labels))
    for values, durations in series.items():
        if any(counts := durations.counts.copy()):
            buckets = [*zip(_BOUNDS, accumulate(counts), strict=True)]
            family.add_metric(values, buckets, durations.total)
    return family
