"""Separates reasoning that a model left in its text, between `<think>` and `</think>`."""

from typing import Literal

_OPEN, _CLOSE = "<think>", "</think>"


class ThinkTags:
    """Only a block at the very start counts: later, the tags are part of the answer.

    With `may_be_open`, the prompt may have opened the block. Text is then held back until a
    closing tag, or the end, shows which of the two it was.
    """

    def __init__(self, *, may_be_open: bool) -> None:
        self._may_be_open = may_be_open
        self._state: Literal["start", "unsure", "thinking", "closed", "answer"] = "start"
        self._held: list[str] = []
        self._tail = ""

    def feed(self, text: str) -> tuple[str, str]:
        """The reasoning and the answer that are certain by now."""
        if self._state == "answer":
            return "", text
        text, self._tail = self._tail + text, ""
        if self._state == "start":
            text = self._begin(text)
        reasoning = ""
        if self._state in ("unsure", "thinking"):
            reasoning, text = self._think(text)
        if self._state == "closed" and (text := text.lstrip()):
            self._state = "answer"
        return reasoning, text

    def finish(self) -> tuple[str, str]:
        """Release what is held back. Any further text is the answer."""
        rest, was_thinking = self._release() + self._tail, self._state == "thinking"
        self._state, self._tail = "answer", ""
        return (rest, "") if was_thinking else ("", rest)

    def _begin(self, text: str) -> str:
        start = text.lstrip()
        if start.startswith(_OPEN):
            self._state, self._held = "thinking", []
            return start[len(_OPEN) :]
        if _OPEN.startswith(start):
            self._held.append(text.removesuffix(start))
            self._tail = start
            return ""
        self._state = "unsure" if self._may_be_open else "answer"
        return self._release() + text

    def _think(self, text: str) -> tuple[str, str]:
        thought, closed, answer = text.partition(_CLOSE)
        if closed and self._state == "unsure" and _OPEN in "".join([*self._held, thought]):
            self._state = "answer"  # A pair of tags within the text is only talk about them.
            return "", self._release() + text
        if closed:
            self._state = "closed"
        elif (at := thought.rfind("<")) >= 0 and _CLOSE.startswith(thought[at:]):
            thought, self._tail = thought[:at], thought[at:]
        self._held.append(thought)
        return ("", "") if self._state == "unsure" else (self._release(), answer)

    def _release(self) -> str:
        held, self._held = self._held, []
        return "".join(held)
