"""Makes a compaction known: in the run, its events and its response's headers."""

from msgspec.structs import replace

from agentpier.core.events import ContextCompacted
from agentpier.core.run import Run, Span

HEADER = "x-agentpier-compactions"


async def report(run: Run, event: ContextCompacted, span: Span) -> None:
    run.compaction = replace(run.compaction, count=run.compaction.count + 1)
    set_header(run)
    run.emit(event, span)
    if run.journal:  # A run that is resumed must not pay for a summary again.
        await run.journal.save()


def set_header(run: Run) -> None:
    if run.compaction.count:
        run.headers[HEADER] = str(run.compaction.count)
