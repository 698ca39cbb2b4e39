"""Prometheus metrics. Every series of a run carries its `runner_source`."""

from collections.abc import Callable
from typing import Generic, TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from agentpier.core.events import LlmEnd, LlmRetry, ToolEnd, ToolRejected
from agentpier.core.run import Run

M = TypeVar("M", Counter, Gauge, Histogram)

MAX_NAMES = 200
OTHER = "other"
_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)


class _Series(dict[tuple[str, ...], M], Generic[M]):
    """A metric's children by their labels: `labels()` costs more than the update itself."""

    def __init__(self, metric: M) -> None:
        self._metric: M = metric

    def __missing__(self, labels: tuple[str, ...]) -> M:
        child = self[labels] = self._metric.labels(*labels)
        return child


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

        def counter(name: str, help: str, *labels: str) -> _Series[Counter]:
            names = ("runner_source", *labels)
            return _Series(Counter(f"agentpier_{name}", help, names, registry=registry))

        def seconds(name: str, help: str, *labels: str) -> _Series[Histogram]:
            name, names = f"agentpier_{name}_seconds", ("runner_source", *labels)
            return _Series(Histogram(name, help, names, registry=registry, buckets=_SECONDS))

        model = ("provider", "model")
        self._runs = counter("runs", "Finished runs.", "route", *model, "outcome")
        self._tokens = counter("tokens", "Tokens, in and out.", *model, "direction")
        self._cached = counter("cached_tokens", "Input tokens that were cached.", *model)
        self._cost = counter("cost_usd", "Spend on calls with a known price.", *model)
        self._calls = counter("llm_calls", "Model calls.", *model, "outcome")
        self._retries = counter("llm_retries", "Retries and fallbacks, by their target.", *model)
        self._tools = counter("tool_calls", "Calls of server tools.", "tool", "outcome")
        self._duration = seconds("run_duration", "From a request to its end.")
        self._first_token = seconds("time_to_first_token", "Until a model first answers.")
        self._tool_duration = seconds("tool_duration", "A tool's own time.", "tool")
        self._in_flight = _Series(
            Gauge("agentpier_runs_in_flight", "Runs now.", ["runner_source"], registry=registry)
        )
        self._models = _Names()
        self._tool_names = _Names()

    def start(self, run: Run) -> None:
        self._in_flight[run.source,].inc()

    def finish(self, run: Run) -> None:
        source = run.source
        self._in_flight[source,].dec()
        for event in run.events:
            if type(event) is LlmEnd:
                self._count_call(source, event)
            elif type(event) is LlmRetry:
                model = self._models.label(event.model, is_proven=False)
                self._retries[source, event.provider, model].inc()
            elif type(event) is ToolEnd or type(event) is ToolRejected:
                self._count_tool(source, event)
        model = self._models.label(run.model, is_proven=False)
        self._runs[source, run.route, run.provider or "none", model, run.outcome].inc()
        self._duration[source,].observe(run.duration_seconds or 0)
        if run.first_token_seconds is not None:
            self._first_token[source,].observe(run.first_token_seconds)

    def _count_call(self, source: str, call: LlmEnd) -> None:
        model = self._models.label(call.model, is_proven=call.error is None)
        self._calls[source, call.provider, model, "error" if call.error else "success"].inc()
        if call.input_tokens:
            self._tokens[source, call.provider, model, "input"].inc(call.input_tokens)
        if call.output_tokens:
            self._tokens[source, call.provider, model, "output"].inc(call.output_tokens)
        if call.cached_tokens:
            self._cached[source, call.provider, model].inc(call.cached_tokens)
        if call.cost_usd is not None:
            self._cost[source, call.provider, model].inc(call.cost_usd)

    def _count_tool(self, source: str, event: ToolEnd | ToolRejected) -> None:
        tool = self._tool_names.label(event.tool, is_proven=True)
        if isinstance(event, ToolRejected):
            self._tools[source, tool, "rejected"].inc()
            return
        self._tools[source, tool, "error" if event.error else "success"].inc()
        if event.duration_ms is not None and not event.meta:
            self._tool_duration[source, tool].observe(event.duration_ms / 1000)
