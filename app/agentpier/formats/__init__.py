"""Pure translation between the core types and each API's JSON."""
