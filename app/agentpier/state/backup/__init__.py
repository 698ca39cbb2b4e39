"""Backups. One is a `state.db` with a checksum, whichever store it came from or goes to."""
