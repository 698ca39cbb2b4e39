"""What a token bucket's level means to the one who asked."""

from agentpier.state.interface import Allowance


def allowance(granted: bool, used: float, amount: int, per_minute: int) -> Allowance:
    to_drain = used if granted else used + amount - per_minute
    return Allowance(granted, max(int(per_minute - used), 0), to_drain * 60 / per_minute)
