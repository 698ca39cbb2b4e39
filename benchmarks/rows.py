"""The table's rows, with the goal for each."""

from dataclasses import dataclass, field

from benchmarks import measures
from benchmarks.gateways import GATEWAYS
from benchmarks.work import LARGE, MESSAGES, RESPONSES, SMALL

OURS = "agentpier"
_TRANSLATORS = (OURS, "portkey", "litellm")


@dataclass(frozen=True)
class Row:
    title: str
    unit: str
    under: float | None = None
    """Our figure is to stay below this."""
    times_less: dict[str, float] = field(default_factory=dict)
    """Our figure is to be this many times smaller than a peer's."""
    is_headline: bool = False


@dataclass(frozen=True)
class Trial:
    """One measurement, which gives a figure for each of its rows."""

    measure: measures.Measure
    rows: list[Row]
    gateways: tuple[str, ...] = tuple(GATEWAYS)


def _translated(name: str, wire: str) -> dict[str, Trial]:
    sizes = {"small": ("Small request", SMALL), "large": ("200 KB prompt", LARGE)}
    return {
        f"{name.lower()}-{size}": Trial(
            measures.plain_cpu(wire, messages),
            [Row(f"{title}, {name} wire", "µs CPU", times_less={"portkey": 3})],
            _TRANSLATORS,
        )
        for size, (title, messages) in sizes.items()
    }


TRIALS = {
    "small": Trial(
        measures.plain_cpu("openai", SMALL),
        [Row("Small request", "µs CPU", None, {"portkey": 4, "litellm": 25}, is_headline=True)],
    ),
    "large": Trial(
        measures.plain_cpu("openai", LARGE),
        [Row("200 KB prompt", "µs CPU", times_less={"portkey": 4}, is_headline=True)],
    ),
    **_translated("Anthropic", "anthropic"),
    **_translated("Gemini", "google"),
    "stream": Trial(
        measures.stream_cpu,
        [
            Row(
                "Stream of 100 chunks",
                "ms CPU",
                times_less={"portkey": 2, "litellm": 15},
                is_headline=True,
            ),
            Row("Chunks held back until the next was due", "of 100", under=1),
        ],
    ),
    "latency": Trial(
        measures.added_latency,
        [
            Row(f"Added latency at {measures.RATE:,}/s, p50", "ms", under=0.5),
            Row(f"Added latency at {measures.RATE:,}/s, p99", "ms", under=2),
        ],
    ),
    "first-token": Trial(measures.first_token, [Row("Added time to first token", "ms")]),
    "events": Trial(
        measures.subscribed_cpu, [Row("Ten /events subscribers", "% more CPU", under=25)], (OURS,)
    ),
    "dialects": Trial(
        measures.dialect_cpu(RESPONSES, MESSAGES),
        [
            Row(f"{dialect} against chat, {load}", "% more CPU", under=30)
            for load in ("small request", "200 KB prompt", "stream of 100 chunks")
            for dialect in ("Responses", "Messages")
        ],
        (OURS,),
    ),
    "tool": Trial(
        measures.tool_round,
        [Row("Added to an MCP tool round", "ms", under=1, times_less={"litellm": 20})],
        tuple(name for name, gateway in GATEWAYS.items() if gateway.tool_fields),
    ),
    "memory": Trial(measures.memory, [Row("Memory after load", "MB", under=110, is_headline=True)]),
    "start": Trial(measures.start_up, [Row("Start to first answer", "s", under=0.7)]),
}
