"""What a run has set aside to stay within its model's window, and where that is kept."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from agentpier.core.messages import Block
from agentpier.core.request import Tool

NOWHERE = -(2**31)


class Compaction(Struct, frozen=True, omit_defaults=True):
    """How the model's view differs from the run's record, which is never changed.

    A position counts messages from the start of the transcript, so it is negative in the history
    that came with the request. Each applies to the messages before it.
    """

    count: int = 0
    """How often the view has been compacted."""
    noted: int = NOWHERE
    """Notes stand for the results."""
    summarised: int = NOWHERE
    """`summary` stands for the tool turns."""
    summary: str = ""
    summary_id: str = ""
    """Under this id, the shelf has the turns that the summary stands for."""
    cut: int = NOWHERE
    """The results have at most `cut_tokens` each."""
    cut_tokens: int = 0
    unsigned: int = NOWHERE
    """The reasoning is left out, because what its signatures cover has changed."""
    forgotten: int = 0
    """How often the older half of the remembered turns has been left out."""
    history_summary: str = ""
    """It stands for the client's own messages, because the client asked for that."""


UNCOMPACTED = Compaction()


class Shelf(Protocol):
    """Keeps what the model no longer sees, so that it can read it again."""

    tool: Tool
    """What the model reads with."""
    page_chars: int
    """The most that one call of that tool gives."""

    def add(self, content: Sequence[Block]) -> str:
        """The id under which this run can read `content` from now on."""

    async def save(self) -> None:
        """Let later runs, and a copy of this one, read what has been added."""
