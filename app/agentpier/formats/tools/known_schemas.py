"""Remembers repairs, because an agent sends the same tools with every request."""

import msgspec

from agentpier.core.messages import Json
from agentpier.formats.codec import encode
from agentpier.formats.tools.rules import SchemaRules
from agentpier.formats.tools.schemas import Repaired, repair

_MAX_BYTES = 16 * 1024 * 1024
"""Room for as many ordinary schemas as fit within a request's limit on JSON values."""
_MAX_SCHEMA_BYTES = 64 * 1024
_BYTES_PER_ENTRY = 200
_NEEDS_NOTHING = b""

_read = msgspec.json.Decoder(Repaired).decode


class KnownSchemas:
    """Holds schemas and their repairs, and starts afresh when it is full.

    It holds them as JSON. As objects they would take several times the memory, and each pass of
    the garbage collector would walk them.
    """

    def __init__(self) -> None:
        self._repairs: dict[tuple[bytes, SchemaRules], bytes] = {}
        self._bytes = 0

    def repaired(self, schema: Json, rules: SchemaRules) -> Repaired | None:
        """None if the schema needs nothing."""
        text = encode(schema)
        if (known := self._repairs.get((text, rules))) is not None:
            return _read(known) if known else None
        result = repair(schema, rules)
        known = _NEEDS_NOTHING if result.schema is schema else encode(result)
        if (size := _BYTES_PER_ENTRY + len(text) + len(known)) <= _MAX_SCHEMA_BYTES:
            self._bytes += size
            if self._bytes > _MAX_BYTES:
                self._repairs, self._bytes = {}, size
            self._repairs[text, rules] = known
        return result if known else None
