"""An inbound dialect is only a decoder and an encoder around the engine."""

from typing import Protocol

from agentpier.core.answer import Answer
from agentpier.core.errors import AgentpierError
from agentpier.core.parts import Part
from agentpier.core.run import Run


class Encoder(Protocol):
    """Writes one run's answer for the client: either `whole`, or `frames` and then `end`."""

    def whole(self, run: Run, answer: Answer) -> bytes: ...

    def frames(self, run: Run, parts: list[Part]) -> bytes:
        """The next frames of the stream; the first call also opens it."""

    def end(self, run: Run) -> bytes: ...

    def error(self, run: Run, error: AgentpierError) -> bytes:
        """The frame that ends a stream which failed after its status was sent."""
