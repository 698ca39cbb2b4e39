"""The ids under which tool calls are handed back when the gateway keeps part of their turn.

An id names the stored continuation, and says whether it held server calls. So it still tells,
after the continuation has expired, whether going on without it could run a tool twice.
"""

import re

from msgspec import Struct

_ID = re.compile(r"call_ap([sr])([0-9a-f]{24})_\d+")


class ContinuationId(Struct, frozen=True):
    token: str
    holds_server_calls: bool

    def call_id(self, number: int) -> str:
        return f"call_ap{'s' if self.holds_server_calls else 'r'}{self.token}_{number}"


def continuation_id_of(call_id: str) -> ContinuationId | None:
    match = _ID.fullmatch(call_id)
    return ContinuationId(match[2], match[1] == "s") if match else None
