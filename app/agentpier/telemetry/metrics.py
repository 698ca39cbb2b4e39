"""Prometheus metrics. Every series of a run carries its `runner_source`.

Runs add to plain dicts, and a scrape turns those into the client library's families. Its own
counters take a lock and check their labels on each update, which was a twentieth of a request.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate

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

MAX_NAMES = 200
OTHER = "other"
_COUNTED = frozenset({LlmEnd, LlmRetry, ToolEnd, ToolRejected})
_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0)
_BOUNDS = (*map(str, _SECONDS), "+Inf")


class _Numbers(Collector):
    def __init__(
        self,
        kind: type[CounterMetricFamily | GaugeMetricFamily],
        name: str,
        help: str,
        labels: Labels,
        outcomes: Labels = (),
    ) -> None:
        """`outcomes` are the values of the last label, which all appear as soon as one does."""
        self._outcomes = outcomes
        self.values: defaultdict[Labels, float] = defaultdict(float)
        self._family = partial(kind, f"agentpier_{name}", help, labels=("runner_source", *labels))

    def collect(self) -> Iterator[Metric]:
        family = self._family()
        counted = self.values.copy()  # A scrape runs in a thread.
        # `rate()` cannot see a series' first count, and that would hide the first errors.
        zeros = {(*labels[:-1], outcome): 0.0 for labels in counted for outcome in self._outcomes}
        for labels, value in (zeros | counted).items():
            family.add_metric(labels, value)
        yield family


class _Durations(Collector):
    def __init__(self, name: str, help: str, *labels: str) -> None:
        self._series: defaultdict[Labels, list[float]] = defaultdict(
            lambda: [0.0] * (len(_BOUNDS) + 1)
        )
        """The count in each bucket, and then the sum."""
        self._family = partial(
            HistogramMetricFamily,
            f"agentpier_{name}_seconds",
            help,
            labels=("runner_source", *labels),
        )

    def observe(self, labels: Labels, seconds: float) -> None:
        series = self._series[labels]
        series[bisect_left(_SECONDS, seconds)] += 1
        series[-1] += seconds

    def collect(self) -> Iterator[Metric]:
        family = self._family()
        for labels, (*counts, total) in self._series.copy().items():
            family.add_metric(labels, [*zip(_BOUNDS, accumulate(counts), strict=True)], total)
        yield family


class _Names(set[str]):
    """Label values that callers could otherwise multiply: only proven ones, and only so many."""

    def label(self, name: str | None, *, is_proven: bool) -> str:
        if name and is_proven and len(self) < MAX_NAMES:
            self.add(name)
        return name if name is not None and name in self else OTHER


class Metrics:
    def __init__(self, has_store_problem: Callable[[], bool]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Gauge(
            "agentpier_state_up", "Whether the store can be read and written.", registry=registry
        ).set_function(lambda: not has_store_problem())

        def counter(name: str, help: str, *labels: str, ends: Labels = ()) -> dict[Labels, float]:
            labels = (*labels, "outcome") if ends else labels
            registry.register(numbers := _Numbers(CounterMetricFamily, name, help, labels, ends))
            return numbers.values

        model, ends = ("provider", "model"), ("success", "error")
        self._runs = counter("runs", "Finished runs.", "route", *model, ends=(*ends, "cancelled"))
        self._tokens = counter("tokens", "Tokens, in and out.", *model, "direction")
        self._cached = counter("cached_tokens", "Input tokens that were cached.", *model)
        self._cost = counter("cost_usd", "Spend on calls with a known price.", *model)
        self._calls = counter("llm_calls", "Model calls.", *model, ends=ends)
        self._retries = counter("llm_retries", "Retries and fallbacks, by their target.", *model)
        self._tools = counter("tool_calls", "Server tool calls.", "tool", ends=(*ends, "rejected"))
        self._duration = _Durations("run_duration", "From a request to its end.")
        self._first_token = _Durations("time_to_first_token", "Until a model first answers.")
        self._tool_duration = _Durations("tool_duration", "A tool's own time.", "tool")
        in_flight = _Numbers(GaugeMetricFamily, "runs_in_flight", "Runs now.", ())
        for collector in (self._duration, self._first_token, self._tool_duration, in_flight):
            registry.register(collector)
        self._in_flight = in_flight.values
        self._models = _Names()
        self._tool_names = _Names()

    def start(self, run: Run) -> None:
        self._in_flight[run.source,] += 1

    def leave(self, run: Run) -> None:
        """A detached run is counted, with all its calls, by the process in which it ends."""
        self._in_flight[run.source,] -= 1

    def finish(self, run: Run) -> None:
        source = run.source
        self._in_flight[source,] -= 1
        for event in run.events:
            if type(event) not in _COUNTED:
                continue
            if type(event) is LlmEnd:
                self._count_call(source, event)
            elif type(event) is LlmRetry:
                model = self._models.label(event.model, is_proven=False)
                self._retries[source, event.provider, model] += 1
            elif type(event) is ToolEnd or type(event) is ToolRejected:
                self._count_tool(source, event)
        model = self._models.label(run.model, is_proven=False)
        self._runs[source, run.route, run.provider or "none", model, run.outcome] += 1
        self._duration.observe((source,), run.duration_seconds or 0)
        if run.first_token_seconds is not None:
            self._first_token.observe((source,), run.first_token_seconds)

    def _count_call(self, source: str, call: LlmEnd) -> None:
        model = self._models.label(call.model, is_proven=call.error is None)
        self._calls[source, call.provider, model, "error" if call.error else "success"] += 1
        if call.input_tokens:
            self._tokens[source, call.provider, model, "input"] += call.input_tokens
        if call.output_tokens:
            self._tokens[source, call.provider, model, "output"] += call.output_tokens
        if call.cached_tokens:
            self._cached[source, call.provider, model] += call.cached_tokens
        if call.cost_usd is not None:
            self._cost[source, call.provider, model] += call.cost_usd

    def _count_tool(self, source: str, event: ToolEnd | ToolRejected) -> None:
        tool = self._tool_names.label(event.tool, is_proven=True)
        if isinstance(event, ToolRejected):
            self._tools[source, tool, "rejected"] += 1
            return
        self._tools[source, tool, "error" if event.error else "success"] += 1
        if event.duration_ms is not None and not event.meta:
            self._tool_duration.observe((source, tool), event.duration_ms / 1000)
