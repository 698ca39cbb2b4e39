"""Mistral begins its answer with the prefix that it was given, where others only continue it."""

from collections.abc import Awaitable

from msgspec import Struct
from msgspec.structs import replace

from agentpier.core.messages import Message, Text, fields_of
from agentpier.core.parts import Finish, Part, TextDelta, Write
from agentpier.formats.chat.quirks import FORMAT


def without_echo(last: Message, write: Write) -> Write:
    """A client that marks the prefix itself knows Mistral's way, and gets the echo."""
    if last.role != "assistant" or fields_of(last.native, FORMAT).get("prefix"):
        return write
    return _WithoutEcho("".join(block.text for block in last.content if type(block) is Text), write)


class _WithoutEcho(Struct):
    _prefix: str
    _write: Write
    _matched: dict[int, int] = {}
    """For each choice, how much of the prefix it has repeated. That much is held back."""

    def __call__(self, parts: list[Part]) -> Awaitable[None]:
        shown: list[Part] = []
        for part in parts:
            if type(part) is TextDelta:
                part = replace(part, text=self._new_text(part))
                if not (part.text or part.logprobs):
                    continue
            elif type(part) is Finish and 0 < self._matched.get(part.choice, 0) < len(self._prefix):
                shown.append(TextDelta(self._prefix[: self._matched[part.choice]], part.choice))
            shown.append(part)
        return self._write(shown)

    def _new_text(self, delta: TextDelta) -> str:
        prefix, matched = self._prefix, self._matched.get(delta.choice, 0)
        due = prefix[matched : matched + len(delta.text)]
        if delta.text.startswith(due):
            self._matched[delta.choice] = matched + len(due)
            return delta.text[len(due) :]
        self._matched[delta.choice] = len(prefix)  # It was no echo after all.
        return prefix[:matched] + delta.text
