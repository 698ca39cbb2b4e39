"""Asks a running tool's question at the terminal, one field at a time."""

import json
from contextlib import suppress
from typing import Any

from agentpier.cli import terminal
from agentpier.core.approvals import Approval
from agentpier.core.messages import Json


def answer_to(question: Approval) -> Json | None:
    """The values that were typed, or None if the person declines."""
    terminal.note(f"{question.tool} asks: {question.message}", "yellow")
    if question.url:
        terminal.note(question.url, "yellow")
        return {} if terminal.confirm("Have you been to that page, and should it go on?") else None
    if not terminal.confirm("Answer it?"):
        return None
    form = question.parameters or {}
    fields, required = form.get("properties") or {}, form.get("required") or ()
    values = {}
    for name, field in fields.items():
        is_needed = name in required and name not in question.arguments
        while not (typed := terminal.ask(terminal.printable(_label(name, field)))) and is_needed:
            pass
        if typed:
            values[name] = _value(typed, field)
    return values


def _label(name: str, field: Json) -> str:
    hints = [field.get("description"), field.get("enum") or field.get("type")]
    default = f" [{field['default']}]" if "default" in field else ""
    return f"{field.get('title', name)} ({'; '.join(map(str, filter(None, hints)))}){default}"


def _value(typed: str, field: Json) -> Any:
    if field.get("type") == "boolean":
        return typed.lower() in ("y", "yes", "true")
    if field.get("type") == "array":
        return [item.strip() for item in typed.split(",")]
    if field.get("type") in ("number", "integer"):
        with suppress(ValueError):
            return json.loads(typed)
    return typed
