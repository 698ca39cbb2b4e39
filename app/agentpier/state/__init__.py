"""What outlives a request: local (SQLite) or shared (Valkey)."""
