"""Adds up the workers' metrics. What a dead worker counted stays, so no counter goes backwards."""

from collections.abc import Iterator

from msgspec import Struct
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

_LOWEST = frozenset({"agentpier_state_up", "process_start_time_seconds"})
"""The gauges of which a sum would mean nothing."""


class Family(Struct, array_like=True):
    name: str
    help: str
    type: str
    samples: list[tuple[str, dict[str, str], float]]


def reading_of(collector: Collector) -> list[Family]:
    return [
        Family(m.name, m.documentation, m.type, [(s.name, s.labels, s.value) for s in m.samples])
        for m in collector.collect()
    ]


class Totals(Collector):
    def __init__(self) -> None:
        self.readings: dict[int, list[Family]] = {}
        """The latest of each living worker."""
        self._retired: list[Family] = []

    def retire(self, worker: int) -> None:
        counts = [family for family in self.readings.pop(worker, []) if family.type != "gauge"]
        self._retired = _added([self._retired, counts])

    def collect(self) -> Iterator[Metric]:
        for family in _added([self._retired, *self.readings.values()]):
            metric = Metric(family.name, family.help, family.type)
            for sample in family.samples:
                metric.add_sample(*sample)
            yield metric


def _added(readings: list[list[Family]]) -> list[Family]:
    found: dict[tuple[str, str, str], dict[tuple[str, tuple[tuple[str, str], ...]], float]] = {}
    for family in (family for reading in readings for family in reading):
        values = found.setdefault((family.name, family.help, family.type), {})
        combine = min if family.name in _LOWEST else sum
        for name, labels, value in family.samples:
            series = (name, tuple(labels.items()))
            values[series] = combine((values[series], value)) if series in values else value
    return [
        Family(*head, [(name, dict(labels), value) for (name, labels), value in values.items()])
        for head, values in found.items()
    ]
