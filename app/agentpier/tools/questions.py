"""What a running tool may ask of a person."""

from collections.abc import Awaitable, Callable
from typing import Literal

from msgspec import Struct

from agentpier.core.messages import Json


class ToolQuestion(Struct, frozen=True):
    """Asks for the values that `schema` describes, or for a visit to `url`."""

    message: str
    schema: Json | None = None
    url: str | None = None

    @property
    def defaults(self) -> Json:
        fields = (self.schema or {}).get("properties")
        named = fields.items() if isinstance(fields, dict) else ()
        return {n: f["default"] for n, f in named if isinstance(f, dict) and "default" in f}


class Reaction(Struct, frozen=True):
    """`cancel` means that nobody answered."""

    action: Literal["accept", "decline", "cancel"]
    values: Json = {}


Ask = Callable[[ToolQuestion], Awaitable[Reaction]]
