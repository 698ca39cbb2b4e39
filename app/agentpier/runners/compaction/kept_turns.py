"""What is kept of a run's turns for the client's next request."""

from msgspec.structs import replace

from agentpier.core.compaction import Shelf
from agentpier.core.messages import Message
from agentpier.core.models import estimate_tokens
from agentpier.core.run import Run
from agentpier.formats.signatures import binds_reasoning
from agentpier.runners.compaction.view import Editor, RunMessages, refers_to_shelf

_SEARCHES_KEPT = 8


async def kept_turns(run: Run, shelf: Shelf | None, room: int) -> list[Message]:
    """A compacted run is kept as the model last saw it, so no summary is paid for again.

    Its latest results give way to notes too, if they would take more than `room` tokens.
    """
    if not (shelf and (run.compaction.count or any(map(refers_to_shelf, run.transcript)))):
        return run.transcript
    record, state, editor = RunMessages([]).catch_up(run.transcript), run.compaction, Editor(shelf)
    if binds_reasoning(run.model or ""):
        state = replace(state, unsigned=record.end)
    # The tools that a later request is offered are read from the results of these turns.
    searches = [p for p, m in record if any(c.name.endswith("search_tools") for c in m.calls)]
    spared = {position + n for position in searches[-_SEARCHES_KEPT:] for n in (0, 1)}
    turns = editor.view(record, state, spared)
    if estimate_tokens(turns) > room and turns[-1].role != "tool":
        turns = editor.view(record, replace(state, noted=record.end), spared)
    await shelf.save()
    return turns
