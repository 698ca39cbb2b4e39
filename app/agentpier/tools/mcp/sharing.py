"""Who shares an instance of a server, and whose instance gives way when there are too many."""

import hashlib
import time
from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from agentpier.config.mcp_server import McpServerConfig
from agentpier.core.errors import ToolsetUnavailable
from agentpier.tools.mcp.instance import Instance
from agentpier.tools.toolset import ToolContext

_MAX_PROCESSES, _MAX_SESSIONS = 32, 256


class Owner(NamedTuple):
    """Runs with equal owners use the same instance."""

    key: str = ""
    within_key: bytes = b""
    run_id: str = ""


EVERYONE = Owner()


def owner_of(context: ToolContext, scope: str) -> Owner:
    if scope == "shared":
        return EVERYONE
    key, user, conversation = context.caller.name, context.user, context.conversation_id
    if scope == "key":
        return Owner(key)
    if not (user if scope == "user" else conversation):
        # Requests that name nobody may well come from different people, so they share nothing.
        return Owner(key, run_id=context.run_id)
    # Two users may give their conversations the same id. A digest is short, however long they are.
    names = (user or None, conversation if scope == "conversation" else None)
    return Owner(key, hashlib.sha256(repr(names).encode()).digest())


@dataclass(eq=False)
class InstanceLease:
    """An instance, and who is using it. A `with` block marks a listing or a call."""

    instance: Instance
    running: Container[str]
    """The ids of all the runs that are under way."""
    used_at: float = field(default_factory=time.monotonic)
    _runs: set[str] = field(default_factory=set)
    _calls: int = 0

    def __enter__(self) -> Instance:
        self._calls += 1
        return self.instance

    def __exit__(self, *_: object) -> None:
        self._calls -= 1
        self.used_at = time.monotonic()

    def keep_for(self, run_id: str) -> None:
        self._runs.add(run_id)

    def is_in_use(self) -> bool:
        """A run needs the server's state until its end, however long it waits between calls."""
        self._runs = {run_id for run_id in self._runs if run_id in self.running}
        return bool(self._calls or self._runs)


def make_room(
    name: str, config: McpServerConfig, leases: Mapping[Owner, InstanceLease], key: str
) -> Owner | None:
    """Whose instance must end before `key` gets another, if any. Raises if none may."""
    limit = config.max_instances or (_MAX_SESSIONS if config.url else _MAX_PROCESSES)
    key_limit = config.max_instances_per_key or max(1, limit // 2)
    held = Counter(owner.key for owner in leases)
    if len(leases) < limit and held[key] < key_limit:
        return None
    # A key takes from others only for its first instance, so it cannot push them out with new ids.
    unused = [
        owner
        for owner, lease in leases.items()
        if (owner.key == key or not held[key]) and not lease.is_in_use()
    ]
    if unused:
        # An instance that served a single run is of no more use to anyone.
        return min(unused, key=lambda o: (not o.run_id, -held[o.key], leases[o].used_at))
    cause = (
        f"this key's runs are using all {key_limit} that one key may have (`max_instances_per_key`)"
        if held[key] >= key_limit
        else f"all {limit} are taken (`max_instances`)"
    )
    raise ToolsetUnavailable(
        f"The MCP server `{name}` has no instance free: {cause}. Try again when a run has ended. "
        "The operator can raise the limit, or set `scope: shared` if the server keeps no state."
    )
