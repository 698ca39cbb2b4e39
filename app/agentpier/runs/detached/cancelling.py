"""Keeps who cancelled a run that no process holds, for the one that will end it."""

from agentpier.core.errors import RunAborted
from agentpier.runs.active import cancelled_by
from agentpier.state.interface import State

_KEPT_SECONDS = 86_400


async def note_canceller(state: State, run_id: str, scope: str | None) -> None:
    """Each scope has a note of its own, so a key that may not cancel the run is never named."""
    if await state.detached.read(run_id, "output", 0, 1) is not None:
        await state.values.put_durably(_name(run_id, scope), b"1", _KEPT_SECONDS, scope or "")


async def cancellation(state: State, run_id: str, owner: str) -> RunAborted:
    by_owner, by_admin = await state.values.get([_name(run_id, owner), _name(run_id, None)])
    if by_owner or by_admin:
        return cancelled_by(owner if by_owner else None)
    return RunAborted("The run was cancelled.")


def _name(run_id: str, scope: str | None) -> str:
    return f"canceller:{run_id}:{scope or ''}"
