"""The state of one process: its memory, and one SQLite file."""
