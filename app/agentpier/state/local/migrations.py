"""The file's schema. `PRAGMA user_version` counts the migrations applied: only ever append."""

SUMS = ("runs", "errors", "input", "output", "usd", "priced", "unpriced")
"""The columns that hold the figures, in `usage` and in `carried_usage`."""

NAME_THE_FILE = [
    # Copies of one file get one id, so that another store takes over their spend only once.
    "CREATE TABLE IF NOT EXISTS file (id TEXT NOT NULL)",
    """INSERT INTO file SELECT coalesce(
        (SELECT id FROM runs ORDER BY position DESC LIMIT 1), hex(randomblob(12)))
        WHERE NOT EXISTS (SELECT 1 FROM file)""",
]
"""A backup does this to a file of schema 1 too, so that the two are known to be related."""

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
    [
        # What each key holds is kept up by triggers. The constants are for a row's indexes.
        "ALTER TABLE facets ADD COLUMN bytes INTEGER NOT NULL DEFAULT 0",
        """UPDATE facets SET bytes = (
            SELECT total(length(head) + length(detail) + 250) FROM runs WHERE facet = facets.id)""",
        """CREATE TRIGGER run_removed AFTER DELETE ON runs BEGIN
            UPDATE facets SET bytes = bytes - (length(old.head) + length(old.detail) + 250)
            WHERE id = old.facet; END""",
        """CREATE TABLE shares (
            owner TEXT, kind TEXT, bytes INTEGER NOT NULL,
            PRIMARY KEY (owner, kind)) WITHOUT ROWID""",
        "DROP TRIGGER entry_added",
        "DROP TRIGGER entry_removed",
        "DROP TABLE entries_size",
        "ALTER TABLE entries RENAME TO old_entries",
        """CREATE TABLE entries (
            key TEXT NOT NULL UNIQUE, expires REAL NOT NULL, owner TEXT NOT NULL,
            kind TEXT NOT NULL, size INTEGER NOT NULL, value BLOB NOT NULL)""",
        # The keys are `response:<length of the name>:<name>:<id>`, `continuation:<token>:<name>`.
        """INSERT INTO entries SELECT key, expires,
            CASE
                WHEN key GLOB 'response:*' THEN substr(rest, instr(rest, ':') + 1, rest + 0)
                WHEN key GLOB 'continuation:*' THEN substr(rest, instr(rest, ':') + 1)
                ELSE '' END,
            CASE
                WHEN key GLOB 'response:*' OR key GLOB 'ticket:*' THEN 'response'
                WHEN key GLOB 'started:*' THEN 'mark'
                WHEN claimed THEN 'durable' ELSE 'value' END,
            length(value) + 300, value
            FROM (SELECT *, substr(key, instr(key, ':') + 1) AS rest FROM old_entries)""",
        "DROP TABLE old_entries",
        # Only now, since SQLite copies in memory all that goes into a table with a trigger.
        "INSERT INTO shares SELECT owner, kind, sum(size) FROM entries GROUP BY owner, kind",
        "CREATE INDEX entries_by_share ON entries (owner, kind, expires)",
        """CREATE TRIGGER entry_added AFTER INSERT ON entries BEGIN
            INSERT INTO shares VALUES (new.owner, new.kind, new.size)
            ON CONFLICT DO UPDATE SET bytes = bytes + new.size; END""",
        """CREATE TRIGGER entry_removed AFTER DELETE ON entries BEGIN
            UPDATE shares SET bytes = bytes - old.size
            WHERE (owner, kind) = (old.owner, old.kind); END""",
        """CREATE INDEX usage_names ON usage (key, dimension DESC, day)
            WHERE name NOT IN ('', '(other)')""",
        """INSERT INTO shares SELECT key, 'names', sum(2 * length(CAST(name AS BLOB)) + 100)
            FROM usage WHERE name NOT IN ('', '(other)') GROUP BY key""",
        """CREATE TRIGGER name_added AFTER INSERT ON usage WHEN new.name NOT IN ('', '(other)')
            BEGIN INSERT INTO shares
            VALUES (new.key, 'names', 2 * length(CAST(new.name AS BLOB)) + 100)
            ON CONFLICT DO UPDATE SET bytes = bytes + excluded.bytes; END""",
        """CREATE TRIGGER name_removed AFTER DELETE ON usage WHEN old.name NOT IN ('', '(other)')
            BEGIN UPDATE shares SET bytes = bytes - (2 * length(CAST(old.name AS BLOB)) + 100)
            WHERE (owner, kind) = (old.key, 'names'); END""",
        *NAME_THE_FILE,
        # Valkey's sums as they were last seen, among them how much of each it took from this file.
        """CREATE TABLE shared_spend (
            account TEXT, period TEXT, amount INTEGER NOT NULL,
            PRIMARY KEY (account, period)) WITHOUT ROWID""",
        """CREATE VIEW spend_elsewhere AS
            SELECT seen.account, seen.period, seen.amount - coalesce(taken.amount, 0) AS amount
            FROM shared_spend AS seen LEFT JOIN shared_spend AS taken ON taken.period = seen.period
                AND taken.account = 'carried:' || (SELECT id FROM file) || ':' || seen.account
            WHERE seen.account NOT GLOB 'carried:*' AND seen.amount > coalesce(taken.amount, 0)""",
    ],
    [
        """CREATE TABLE records (
            collection TEXT, name TEXT, value BLOB NOT NULL, expires REAL,
            PRIMARY KEY (collection, name)) WITHOUT ROWID""",
        "CREATE INDEX records_by_expiry ON records (expires) WHERE expires IS NOT NULL",
        """CREATE TABLE record_changes (
            id INTEGER PRIMARY KEY, collection TEXT NOT NULL, name TEXT NOT NULL,
            stamp TEXT NOT NULL)""",
        "CREATE INDEX record_changes_in_order ON record_changes (collection, id)",
        """CREATE TABLE detached (
            id TEXT PRIMARY KEY, key TEXT NOT NULL, holder TEXT, fence INTEGER NOT NULL, due REAL,
            crashes INTEGER NOT NULL DEFAULT 0, is_cancelled INTEGER NOT NULL DEFAULT 0,
            bytes INTEGER NOT NULL DEFAULT 0) WITHOUT ROWID""",
        "CREATE INDEX detached_by_holder ON detached (holder, due)",
        """CREATE TABLE detached_entries (
            run_id TEXT NOT NULL, log TEXT NOT NULL, position INTEGER NOT NULL,
            entry BLOB NOT NULL, UNIQUE (run_id, log, position))""",
        """CREATE TABLE approvals (
            id TEXT NOT NULL UNIQUE, run_id TEXT NOT NULL, key TEXT NOT NULL, profile TEXT,
            position TEXT NOT NULL, expires REAL NOT NULL, decision BLOB,
            approval BLOB NOT NULL)""",
        "CREATE INDEX approvals_by_run ON approvals (run_id)",
        """CREATE INDEX open_approvals ON approvals (position, key, profile, expires, decision)
            WHERE decision IS NULL""",
        """CREATE TABLE detached_loads (
            key TEXT PRIMARY KEY, runs INTEGER NOT NULL, bytes INTEGER NOT NULL) WITHOUT ROWID""",
        """CREATE TRIGGER detached_added AFTER INSERT ON detached BEGIN
            INSERT INTO detached_loads VALUES (new.key, 1, new.bytes)
            ON CONFLICT DO UPDATE SET runs = runs + 1, bytes = bytes + new.bytes; END""",
        """CREATE TRIGGER detached_grown AFTER UPDATE OF bytes ON detached BEGIN
            UPDATE detached_loads SET bytes = bytes + new.bytes - old.bytes WHERE key = new.key;
            END""",
        """CREATE TRIGGER detached_removed AFTER DELETE ON detached BEGIN
            UPDATE detached_loads SET runs = runs - 1, bytes = bytes - old.bytes
            WHERE key = old.key;
            DELETE FROM detached_loads WHERE key = old.key AND runs = 0;
            DELETE FROM detached_entries WHERE run_id = old.id;
            DELETE FROM approvals WHERE run_id = old.id; END""",
        "CREATE INDEX shared_spend_by_period ON shared_spend (period)",
        # How much of `spend` and `usage` came from which other store: see `origins.py`.
        """CREATE TABLE carried_spend (
            account TEXT, period TEXT, origin TEXT, amount INTEGER NOT NULL,
            PRIMARY KEY (account, period, origin)) WITHOUT ROWID""",
        """CREATE TABLE carried_usage (
            dimension TEXT, day INTEGER, key TEXT, name TEXT, origin TEXT,
            runs REAL, errors REAL, input REAL, output REAL, usd REAL, priced REAL, unpriced REAL,
            PRIMARY KEY (dimension, day, key, name, origin)) WITHOUT ROWID""",
        # What was seen in Valkey, less what this file gave it and what both have from a third.
        "DROP VIEW spend_elsewhere",
        """CREATE VIEW spend_elsewhere AS SELECT * FROM (
            SELECT account, period, amount - coalesce((
                SELECT amount FROM shared_spend WHERE period = seen.period
                AND account = 'carried:' || (SELECT id FROM file) || ':' || seen.account), 0
            ) - coalesce((
                SELECT sum(iif(
                    origin IN (SELECT period FROM shared_spend WHERE account = 'origin'),
                    own.amount,
                    min(own.amount, (SELECT amount FROM shared_spend WHERE period = seen.period
                        AND account = 'carried:' || origin || ':' || seen.account))))
                FROM carried_spend AS own
                WHERE (own.account, own.period) = (seen.account, seen.period)), 0
            ) AS amount
            FROM shared_spend AS seen WHERE account NOT GLOB 'carried:*') WHERE amount > 0""",
        # A query uses one of these only if it spells the expression the same way.
        """CREATE INDEX runs_by_served_model
            ON runs (json_extract(CAST(head AS TEXT), '$.served_model'), facet, position)""",
        """CREATE INDEX runs_by_user
            ON runs (json_extract(CAST(head AS TEXT), '$.user'),
                ifnull(json_extract(CAST(head AS TEXT), '$.served_model'), ''), facet, position)
            WHERE json_extract(CAST(head AS TEXT), '$.user') IS NOT NULL""",
    ],
]
