"""What a run found, as JSON and as a Markdown table."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median

from benchmarks.gateways import GATEWAYS
from benchmarks.measures import Figure
from benchmarks.rows import OURS, Row


@dataclass
class Result:
    row: Row
    rounds: dict[str, list[Figure]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def medians(self) -> dict[str, float]:
        """A gateway that failed in any round has no figure."""
        return {
            name: median(figure.value for figure in figures)
            for name, figures in self.rounds.items()
            if name not in self.failures
        }

    def ratios(self) -> dict[str, float]:
        """Each other gateway's figure, as a multiple of ours."""
        medians = self.medians()
        ours = medians.pop(OURS, 0)
        return {name: value / ours for name, value in medians.items()} if ours > 0 else {}


@dataclass
class Results:
    time: str
    machine: str
    rounds: int
    seconds: float
    versions: dict[str, str]
    results: list[Result]


def number(value: float) -> str:
    """Three digits at most are worth reading."""
    return f"{float(f'{value:.3g}'):,g}" if abs(value) >= 1 else f"{round(value, 2):g}"


def markdown(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def table(found: Results) -> str:
    titles = {name: GATEWAYS[name].title for name in found.versions}
    rows = (
        [
            result.row.title,
            result.row.unit,
            *(_cell(result, name) for name in titles),
            "; ".join(_verdicts(result)),
        ]
        for result in found.results
    )
    versions = ", ".join(f"{titles[name]} {version}" for name, version in found.versions.items())
    failures = (
        f"- {titles[name]}, {result.row.title}: {reason}"
        for result in found.results
        for name, reason in result.failures.items()
    )
    return "\n".join([
        markdown(["", "", *titles.values(), "goal"], rows),
        f"\nMedians of {found.rounds} rounds of {found.seconds:g} s on {found.machine}.",
        f"{versions}.",
        *failures,
    ])  # fmt: skip


def _cell(result: Result, name: str) -> str:
    if name in result.failures:
        return "failed"
    if name not in result.rounds:
        return ""
    figures = sorted(result.rounds[name], key=lambda figure: figure.value)
    note = figures[len(figures) // 2].note
    if not GATEWAYS[name].is_floor and (ratio := result.ratios().get(name)):
        note = f"{number(ratio)}× {note}".strip()
    return number(result.medians()[name]) + (f" ({note})" if note else "")


def _verdicts(result: Result) -> Iterable[str]:
    ours, ratios, row = result.medians().get(OURS), result.ratios(), result.row
    if ours is None:
        return
    is_fair = all(figure.is_comparable for figure in result.rounds[OURS])
    if row.under is not None:
        yield f"under {row.under:g}: {_verdict(is_fair and ours < row.under)}"
    for peer, times in row.times_less.items():
        if peer in ratios:
            title = GATEWAYS[peer].title
            yield f"{times:g}× {title}: {_verdict(ratios[peer] >= times)} ({ratios[peer]:.2f}×)"


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"
