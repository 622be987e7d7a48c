CREATE TABLE IF NOT EXISTS {locks} (
    name     TEXT    NOT NULL PRIMARY KEY,
    claim_id TEXT    NOT NULL DEFAULT '',
    mode     TEXT    NOT NULL DEFAULT '',
    host     TEXT    NOT NULL DEFAULT '',
    pid      INTEGER NOT NULL DEFAULT 0,
    label    TEXT    NOT NULL DEFAULT '',
    since    TEXT    NOT NULL DEFAULT '1970-01-01 00:00:00.000000',
    expires  TEXT    NOT NULL DEFAULT '1970-01-01 00:00:00.000000',
    token    INTEGER NOT NULL DEFAULT 0,
    claims   INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS {claims} (
    claim_id TEXT    NOT NULL PRIMARY KEY,
    name     TEXT    NOT NULL,
    mode     TEXT    NOT NULL,
    host     TEXT    NOT NULL,
    pid      INTEGER NOT NULL,
    label    TEXT    NOT NULL,
    since    TEXT    NOT NULL,
    expires  TEXT    NOT NULL,
    permits  INTEGER NOT NULL,
    stamp    INTEGER NOT NULL,
    place    INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS {claims_index} ON {claims} (name, place);
CREATE TABLE IF NOT EXISTS {records} (
    name     TEXT NOT NULL PRIMARY KEY,
    claim_id TEXT NOT NULL,
    expires  TEXT NOT NULL,
    value    BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS {records_index} ON {records} (expires);
CREATE TABLE IF NOT EXISTS {meta} (
    id          INTEGER NOT NULL PRIMARY KEY CHECK (id = 1),
    format      INTEGER NOT NULL,
    token_floor INTEGER NOT NULL
);
INSERT OR IGNORE INTO {meta} (id, format, token_floor) VALUES (1, 1, 0);
