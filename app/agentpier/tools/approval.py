"""The gate that holds a call until a person decides."""

from collections.abc import Sequence
from dataclasses import dataclass

from agentpier.config.profile import ToolRule
from agentpier.tools.approver import GATE, Approver
from agentpier.tools.gates import GatedCall, Verdict
from agentpier.tools.tool_list import covers


@dataclass(frozen=True)
class ApprovalGate:
    approver: Approver
    rules: Sequence[ToolRule]
    name = GATE

    async def check(self, call: GatedCall) -> Verdict | None:
        approver = self.approver
        is_covered = any(covers(rule, call.tool, call.annotations) for rule in self.rules)
        if not (is_covered or approver.run.journal):
            return None
        names = (call.id, call.name, call.tool)
        approval = approver.draft(*names, call.arguments, parameters=call.parameters)
        # A call that waits keeps waiting, even if its rule has been taken out since.
        if not (is_covered or approver.has_asked(approval)):
            return None
        decision = await approver.ask(approval, call.emit)
        if decision is None:
            reason = f"Nobody approved it within {approver.timeout:g} s."
            return Verdict(False, reason, settled_by="timeout", approval=approval)
        is_approved = decision.decision == "approve"
        reason = decision.reason or ("" if is_approved else "The approver denied it.")
        edited = decision.arguments if is_approved else None
        return Verdict(is_approved, reason or None, edited, decision.settled_by, approval)
