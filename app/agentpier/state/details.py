"""A run's events as history keeps them: without content unless it is asked for, and bounded."""

from collections.abc import Generator

from msgspec import UNSET, structs

from agentpier.core import events
from agentpier.core.messages import ToolResult
from agentpier.core.run import Run
from agentpier.core.text import whole_characters
from agentpier.formats.codec import encode
from agentpier.state import quotations

MAX_BYTES = 4 << 20
NOTHING = b'{"events":[],"truncated":true}'

_PAYLOADS: dict[type[events.Event], str] = {
    events.ToolIntent: "arguments",
    events.ToolStart: "arguments",
    events.InputRequest: "arguments",
    events.ToolProgress: "message",
    events.HarnessNative: "payload",
    events.ToolEnd: "result",
    events.ContextCompacted: "summary",
}
"""The fields that hold content."""
_REASONS: dict[type[events.Event], str] = {
    events.LlmEnd: "message",
    events.RunError: "message",
    events.ToolEnd: "error",
    events.ToolRejected: "reason",
    events.GateDecision: "reason",
}
"""The fields that say why something failed, and often quote the content that made it fail."""
_SENSITIVE = frozenset(_PAYLOADS | _REASONS)

_EVENTS_AT_EACH_END = 500
_EVENTS_AT_EACH_END_WHILE_RUNNING = 25


def as_is(run: Run, content: bool) -> bytes | None:
    """The whole run, unless something in it must be taken out."""
    if content:
        messages, transcript = run.request.messages, run.transcript
        return encode({"events": run.events, "messages": messages, "transcript": transcript})
    for event in run.events:
        if type(event) in _SENSITIVE and (type(event) is not events.LlmEnd or event.message):
            return None
    return encode({"events": run.events})


class Draft:
    """Copies of a run's events, whose reasons may still quote the content."""

    def __init__(self, run: Run, max_bytes: int, *, is_truncated: bool, is_brief: bool) -> None:
        self._max_bytes = max_bytes
        self._is_truncated = is_truncated
        self._events = run.events
        if is_brief:
            self._keep_ends(_EVENTS_AT_EACH_END_WHILE_RUNNING)
        self.reasons: list[events.Event] = []
        self._events = [self._bare(e) if type(e) in _SENSITIVE else e for e in self._events]
        self._searches: list[tuple[list[events.Event], bytes]] = []

    def note_content(self, run: Run) -> int | None:
        """Copy what the reasons may quote, and return its size; or None if that is not known."""
        if (asked := _asked(run)) is None:
            return None
        of_tools: list[events.Event] = [e for e in self.reasons if isinstance(e, events.ToolEvent)]
        of_models = [e for e in self.reasons if not isinstance(e, events.ToolEvent)]
        # The transcript repeats a tool's error, so that one is compared only with what preceded it.
        said = (asked, run.transcript, run.broken_turns)
        for reasons, content in ((of_tools, asked), (of_models, said)):
            if reasons:
                self._searches.append((reasons, encode(content)))
        return sum(len(content) for _, content in self._searches)

    def finish(self) -> Generator[None, None, bytes]:
        """The JSON, less the quotations of the content that was noted. It works in steps."""
        for reasons, content in self._searches:
            texts = dict.fromkeys(getattr(e, _REASONS[type(e)]) for e in reversed(reasons))
            left = yield from quotations.without_quotations(texts, content)
            for event in reasons:
                field = _REASONS[type(event)]
                setattr(event, field, left[getattr(event, field)])
        return self._encoded()

    def finish_now(self) -> bytes:
        """The JSON, less every word that could be a quotation."""
        for event in self.reasons:
            field = _REASONS[type(event)]
            setattr(event, field, quotations.without_unusual_words(getattr(event, field)))
        return self._encoded()

    def _bare(self, event: events.Event) -> events.Event:
        event = structs.replace(event)
        if payload := _PAYLOADS.get(type(event)):
            setattr(event, payload, UNSET)
        if type(event) is events.InputRequest:
            event.message = event.url = None
        if (field := _REASONS.get(type(event))) and (reason := getattr(event, field)):
            setattr(event, field, whole_characters(quotations.shortened(reason)))
            self.reasons.append(event)
        return event

    def _keep_ends(self, count: int) -> None:
        if len(self._events) > 2 * count:
            self._events, self._is_truncated = self._events[:count] + self._events[-count:], True

    def _encoded(self) -> bytes:
        """As much as fits: all the events, their two ends, or nothing."""
        for _ in range(2):
            mark = {"truncated": True} if self._is_truncated else {}
            if len(detail := encode({"events": self._events, **mark})) <= self._max_bytes:
                return detail
            self._keep_ends(_EVENTS_AT_EACH_END)
        return NOTHING


def _asked(run: Run) -> list[object] | None:
    """The request, and the tools' arguments and results."""
    request = run.request
    if run.inputs is not None:
        return [run.inputs]
    if not request.messages:
        # A request that was refused unread cannot be quoted.
        was_read = request.model or (run.error and run.error.status == 400)
        return None if was_read else []
    blocks = (block for turn in run.transcript for block in turn.content)
    return [
        (request.messages, request.tools, request.response_format, request.native),
        request.params.get("stop"),
        [block for block in blocks if type(block) is ToolResult and not block.is_error],
        [e.arguments for e in run.events if isinstance(e, events.ToolIntent | events.ToolStart)],
        [e.result for e in run.events if isinstance(e, events.ToolEnd)],
    ]
