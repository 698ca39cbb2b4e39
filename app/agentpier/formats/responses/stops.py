"""Stop sequences, applied on our side because the API has none."""

from agentpier.core.errors import InvalidRequest

_MAX_SEQUENCES = 64
_MAX_LENGTH = 1000


class Stops:
    """Cuts a text before the first stop sequence, wherever the borders of its pieces fall."""

    def __init__(self, sequences: list[str]) -> None:
        longest = max(map(len, sequences))
        if len(sequences) > _MAX_SEQUENCES or longest > _MAX_LENGTH:
            raise InvalidRequest(
                f"`stop` takes at most {_MAX_SEQUENCES} sequences of {_MAX_LENGTH} characters.",
                param="stop",
            )
        self.reached = False
        self._sequences = sequences
        self._margin = longest - 1
        self._held = ""

    def feed(self, text: str) -> str:
        """The text that is now safe to send. Its end, where a sequence may begin, is held back."""
        self._held += text
        return self._release(max(len(self._held) - self._margin, 0))

    def flush(self) -> str:
        return self._release(len(self._held))

    def _release(self, end: int) -> str:
        if self.reached:
            end, self._held = 0, ""
        for sequence in self._sequences:
            if 0 <= (start := self._held.find(sequence)) < end:
                end, self.reached = start, True
        text, self._held = self._held[:end], self._held[end:]
        return text
