from agentpier.cli import questions, terminal
from agentpier.core.approvals import Approval

FIELDS = {
    "city": {"type": "string"},
    "seats": {"type": "integer", "default": 2},
    "bags": {"type": "integer"},
    "window": {"type": "boolean"},
}


def test_a_form_is_filled_in_field_by_field(monkeypatch):
    names = dict.fromkeys(("id", "run_id", "key", "tool_call_id", "tool_name", "tool"), "x")
    form = {"properties": FIELDS, "required": ["city", "seats"]}
    question = Approval(
        **names, arguments={"seats": 2}, parameters=form, created_at=0, expires_at=1
    )
    typed = iter(["", "1", "", "3", "y"])  # The city is asked for again.
    monkeypatch.setattr(terminal, "ask", lambda _: next(typed))
    monkeypatch.setattr(terminal, "confirm", lambda _: True)
    assert questions.answer_to(question) == {"city": "1", "bags": 3, "window": True}
