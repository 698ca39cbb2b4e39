"""Makes the result of a run readable for as long as it is kept, and tells the webhooks."""

from msgspec.structs import replace

from agentpier.core.errors import AgentpierError
from agentpier.core.threads import LARGE_BYTES, in_thread_if
from agentpier.formats.codec import encode
from agentpier.formats.responses.output import response_id
from agentpier.runs.detached.checkpoints import Failure, Start
from agentpier.runs.detached.journal import RunJournal
from agentpier.runs.detached.output import Ending, LogEntry, read_entry, value_name
from agentpier.runs.detached.replay import ResponseReplay
from agentpier.runs.engine import Engine
from agentpier.runs.stored_responses import StoredResponses
from agentpier.state.detached import Tenure
from agentpier.telemetry.notices import RunEnded

_TOO_LARGE = AgentpierError(
    "The answer was too large to keep. Raise `history.max_size_mb`.", code="output_too_large"
)
_UNREADABLE = AgentpierError(
    "The run cannot go on from what was stored. The server's log has the details.",
    code="run_crashed",
)


async def publish(engine: Engine, journal: RunJournal, start: Start) -> None:
    run, state = journal.run, engine.state
    entries, ending = journal.output, Ending.of(run)
    if (size := sum(map(len, entries))) > state.detached.room // 4:
        entries, ending = (
            entries[:1],
            replace(ending, outcome="error", error=Failure.of(_TOO_LARGE)),
        )
    entries = [*entries, encode(LogEntry(ending=ending))]
    id = None
    if start.turn is not None:
        id = response_id(run)
        response = await in_thread_if(size > LARGE_BYTES // 8, _response, run.id, entries)
        stored = StoredResponses(state.values, start.keep_seconds, run.caller, 0, lambda _: None)
        await stored.save(id, start.turn, response)
    # This also writes the response through, which alone would wait in memory for a moment.
    log = b"\n".join(entries)
    await state.values.put_durably(value_name(run.id), log, start.keep_seconds, run.caller.name)
    await engine.webhooks.send_durably(RunEnded(run.caller.name, run.summary(), id))


async def publish_loss(engine: Engine, tenure: Tenure, entries: list[bytes]) -> None:
    """All that can be said of a run whose checkpoints are unreadable."""
    ending = Ending("error", None, None, tool_has_started=True, error=Failure.of(_UNREADABLE))
    log = b"\n".join([*entries, encode(LogEntry(ending=ending))])
    seconds = engine.runtime.setup.settings.response_ttl
    await engine.state.values.put_durably(value_name(tenure.run_id), log, seconds, tenure.key)


def _response(run_id: str, entries: list[bytes]) -> bytes:
    opening = read_entry(entries[0]).opening
    assert opening
    replay = ResponseReplay(run_id, opening)
    replay.frames([read_entry(entry) for entry in entries])
    return replay.response()
