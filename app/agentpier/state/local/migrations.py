"""The file's schema. `PRAGMA user_version` counts the migrations applied: only ever append."""

MIGRATIONS: list[list[str]] = [
    [
        """CREATE TABLE runs (
            id TEXT NOT NULL, position TEXT NOT NULL, facet INTEGER NOT NULL, model TEXT NOT NULL,
            head TEXT NOT NULL, detail TEXT NOT NULL)""",
        "CREATE INDEX runs_by_id ON runs (id)",
        "CREATE INDEX runs_by_position ON runs (position)",
        "CREATE INDEX runs_by_facet ON runs (facet, position)",
        """CREATE TABLE facets (
            id INTEGER PRIMARY KEY, key TEXT, source TEXT, outcome TEXT, model TEXT,
            UNIQUE (key, source, outcome, model))""",
        """CREATE TABLE usage (
            dimension TEXT, day INTEGER, key TEXT, name TEXT,
            runs REAL, errors REAL, input REAL, output REAL, usd REAL, priced REAL, unpriced REAL,
            PRIMARY KEY (dimension, day, key, name)) WITHOUT ROWID""",
        """CREATE TABLE spend (
            account TEXT, period TEXT, amount INTEGER NOT NULL,
            PRIMARY KEY (account, period)) WITHOUT ROWID""",
        """CREATE TABLE entries (
            key TEXT NOT NULL UNIQUE, expires REAL NOT NULL, claimed INTEGER NOT NULL,
            value BLOB NOT NULL)""",
        "CREATE INDEX entries_by_expiry ON entries (expires)",
        # Summing the values' sizes on demand would read them all.
        "CREATE TABLE entries_size (bytes INTEGER NOT NULL)",
        "INSERT INTO entries_size VALUES (0)",
        """CREATE TRIGGER entry_added AFTER INSERT ON entries
            BEGIN UPDATE entries_size SET bytes = bytes + length(new.value); END""",
        """CREATE TRIGGER entry_removed AFTER DELETE ON entries
            BEGIN UPDATE entries_size SET bytes = bytes - length(old.value); END""",
    ],
]
