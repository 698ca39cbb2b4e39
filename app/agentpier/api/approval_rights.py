"""Whose waiting calls a key may see and decide."""

from collections.abc import Callable
from fnmatch import fnmatchcase

from msgspec import Struct, json

from agentpier.api.call import Call
from agentpier.core.approvals import ApprovalQuery
from agentpier.core.errors import Forbidden
from agentpier.core.events import GateDecision, InputRequest, tag_of
from agentpier.state.interface import Frame

_EVENTS = (tag_of(InputRequest), tag_of(GateDecision))


class _OfProfile(Struct):
    profile: str | None = None


def decidable_by(call: Call) -> ApprovalQuery:
    """By the key's rights as they are now, not as they were when its request began."""
    if call.caller.is_admin:
        return ApprovalQuery()
    name, runtime = call.caller.name, call.engine.runtime
    key = runtime.keys.limits.get(name)
    if key is None or not (key.can_approve or key.approves):
        raise Forbidden(
            f"This needs a key with `can_approve` or `approves`, and `{name}` is not one."
        )
    # A call can outlast its profile, so a name counts even if the config no longer has it.
    known = (*runtime.setup.config.profiles, *key.approves)
    profiles = {profile for profile in known if _approves(call, profile)}
    return ApprovalQuery(name if key.can_approve else "", sorted(profiles))


def is_for_approver(call: Call) -> Callable[[Frame], bool]:
    """Of another's run, an approver hears only that a call waits, and what was decided."""

    def test(frame: Frame) -> bool:
        if frame.type not in _EVENTS or not _patterns(call):
            return False
        profile = json.decode(frame.data, type=_OfProfile).profile
        return profile is not None and _approves(call, profile)

    return test


def _approves(call: Call, profile: str) -> bool:
    return any(profile == each or fnmatchcase(profile, each) for each in _patterns(call))


def _patterns(call: Call) -> tuple[str, ...]:
    key = call.engine.runtime.keys.limits.get(call.caller.name)
    return key.approves if key else ()
