"""Remembers repairs, because an agent sends the same tools with every request."""

from agentpier.core.messages import Json
from agentpier.formats.codec import encode
from agentpier.formats.tools.rules import SchemaRules
from agentpier.formats.tools.schemas import Repaired, repair

_MAX_BYTES = 2 * 1024 * 1024
_MAX_SCHEMA_BYTES = 64 * 1024
_BYTES_PER_ENTRY = 256


class KnownSchemas:
    """Holds the latest schema of each tool name, and starts afresh when it is full."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, SchemaRules], tuple[Json, bytes, Repaired | None]] = {}
        self._bytes = 0

    def repaired(self, name: str, schema: Json, rules: SchemaRules) -> Repaired | None:
        """None if the schema needs nothing. Nobody may change the schema or the result later."""
        if entry := self._entries.get((name, rules)):
            known, text, result = entry
            # Comparing is the cheapest test, but it is blind to the order of properties.
            if known == schema if result is None else text == encode(schema):
                return result
        result = repair(schema, rules)
        if result.schema is schema:
            result = None
        text = encode(schema)
        size = _BYTES_PER_ENTRY + len(name) + len(text) + (len(encode(result)) if result else 0)
        if size <= _MAX_SCHEMA_BYTES:
            self._bytes += size
            if self._bytes > _MAX_BYTES:
                self._entries, self._bytes = {}, size
            self._entries[name, rules] = schema, text, result
        return result
