"""What a webhook can be told. A notice's fields, its `type` and a link make up the body."""

import hashlib

from msgspec import Struct

from agentpier.core.run import RunSummary


class Notice(Struct, omit_defaults=True, tag_field="type", gc=False):
    key: str
    """The name of the key that it is about."""

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def id(self) -> str:
        """It is the same on every replica and attempt, so a receiver can ignore a repeat."""
        return f"msg_{hashlib.sha256(repr((self.type, self.subject)).encode()).hexdigest()[:32]}"

    @property
    def subject(self) -> object:
        raise NotImplementedError

    @property
    def page(self) -> str:
        """Where in the dashboard to look."""
        return ""


class CallWaits(Notice, tag="agent.input.request"):
    """A tool call waits for approval.

    Each attempt looks the call up anew, and no attempt is made once it has been decided.
    """

    approval_id: str

    @property
    def subject(self) -> object:
        return self.approval_id

    @property
    def page(self) -> str:
        return f"approvals/{self.approval_id}"


class RunEnded(Notice, tag="agent.run.ended"):
    run: RunSummary
    response_id: str | None = None

    @property
    def subject(self) -> object:
        return self.run.id

    @property
    def page(self) -> str:
        return f"runs/{self.run.id}"


class BudgetReached(Notice, tag="key.budget.reached"):
    percent: int
    spent_usd: float
    budget_usd: float
    period: str
    """As in `budget_period`."""
    period_id: str
    """Which day, week or month."""

    @property
    def subject(self) -> object:
        return self.key, self.percent, float(self.budget_usd), self.period_id


AnyNotice = CallWaits | RunEnded | BudgetReached
