"""The table's rows, with the goal for each."""

from dataclasses import dataclass, field

from benchmarks import measures
from benchmarks.gateways import GATEWAYS
from benchmarks.script import Script
from benchmarks.work import LARGE, MESSAGES, RESPONSES, SMALL

OURS = "agentpier"
RIVAL = "tensorzero"
_FAST = (OURS, RIVAL, "vllm-router", "relay", "nginx")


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


def _on_wire(wire: str, name: str = "") -> dict[str, Trial]:
    """The three main loads. Without a name they are the headlines, which every gateway runs."""
    prefix, suffix = (f"{name.lower()}-", f", {name} wire") if name else ("", "")
    gateways = (OURS, RIVAL) if name else tuple(GATEWAYS)

    def trial(measure: measures.Measure, title: str, unit: str, times: float, *more: Row) -> Trial:
        row = Row(title + suffix, unit, times_less={RIVAL: times}, is_headline=not name)
        return Trial(measure, [row, *more], gateways)

    held = Row(f"Chunks held back until the next was due{suffix}", "of 100", under=1)
    return {
        f"{prefix}small": trial(measures.plain_cpu(wire, SMALL), "Small request", "µs CPU", 1),
        f"{prefix}large": trial(measures.plain_cpu(wire, LARGE), "200 KB prompt", "µs CPU", 2),
        f"{prefix}stream": trial(
            measures.stream_cpu(wire), "Stream of 100 chunks", "ms CPU", 1, held
        ),
    }


def _coding_agents(wire: str, provider: str) -> Trial:
    """The answer of one chunk shows what the request alone costs."""
    rows = [
        Row(f"{agent}'s request against chat, on {provider}, {answer}", "% more CPU", under=30)
        for answer in ("100 chunks", "one chunk")
        for agent in ("Codex", "Claude Code")
    ]
    return Trial(measures.agent_cpu(wire, measures.PACED, Script()), rows, (OURS,))


TRIALS = {
    **_on_wire("openai"),
    **_on_wire("anthropic", "Anthropic"),
    **_on_wire("google", "Gemini"),
    "latency": Trial(
        measures.added_latency,
        [
            Row(f"Added latency at {measures.RATE:,}/s, p50", "ms", under=0.3),
            Row(f"Added latency at {measures.RATE:,}/s, p99", "ms", under=1.5),
        ],
        _FAST,
    ),
    "first-token": Trial(measures.first_token, [Row("Added time to first token", "ms")], _FAST),
    "limits": Trial(
        measures.limited_cpu,
        [
            Row(f"A key with all four limits, {load}", "% more CPU", under=25)
            for load in ("small request", "200 KB prompt")
        ],
        (OURS,),
    ),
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
    "agent": _coding_agents("openai", "OpenAI"),
    "anthropic-agent": _coding_agents("anthropic", "Anthropic"),
    "tool": Trial(
        measures.tool_round,
        [Row("Added to an MCP tool round", "ms", under=1)],
        tuple(name for name, gateway in GATEWAYS.items() if gateway.tool_fields),
    ),
    "loop": Trial(
        measures.tool_loop, [Row(f"Tool loop of {measures.TURNS} turns", "s", under=0.4)], (OURS,)
    ),
    "memory": Trial(
        measures.memory,
        [Row("Memory after load", "MB", under=110, is_headline=True)],
        (OURS, RIVAL, "portkey", "litellm"),
    ),
    "start": Trial(measures.start_up, [Row("Start to first answer", "s", under=0.8)], _FAST),
}
