"""What a server tool says about its own effects, in the terms of MCP's tool annotations."""

from msgspec import Struct


class Annotations(Struct, frozen=True, omit_defaults=True):
    """A field is None if the tool does not say. The properties then assume the worst, like MCP."""

    title: str | None = None
    read_only: bool | None = None
    destructive: bool | None = None
    idempotent: bool | None = None
    open_world: bool | None = None

    @property
    def is_read_only(self) -> bool:
        return self.read_only is True

    @property
    def is_destructive(self) -> bool:
        return not self.is_read_only and self.destructive is not False

    @property
    def is_repeatable(self) -> bool:
        """A second call with the same arguments changes nothing more."""
        return self.is_read_only or self.idempotent is True

    @property
    def is_open_world(self) -> bool:
        return self.open_world is not False


UNANNOTATED = Annotations()

MCP_HINTS = {
    "read_only": "readOnlyHint",
    "destructive": "destructiveHint",
    "idempotent": "idempotentHint",
    "open_world": "openWorldHint",
}
"""MCP's name for each field but `title`."""
