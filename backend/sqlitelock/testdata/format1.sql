CREATE TABLE IF NOT EXISTS "dibs_locks" (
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
CREATE TABLE IF NOT EXISTS "dibs_locks_claims" (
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
CREATE INDEX IF NOT EXISTS "dibs_locks_claims_place" ON "dibs_locks_claims" (name, place);
CREATE TABLE IF NOT EXISTS "dibs_locks_records" (
    name     TEXT NOT NULL PRIMARY KEY,
    claim_id TEXT NOT NULL,
    expires  TEXT NOT NULL,
    value    BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS "dibs_locks_records_expiry" ON "dibs_locks_records" (expires);
CREATE TABLE IF NOT EXISTS "dibs_locks_meta" (
    id          INTEGER NOT NULL PRIMARY KEY CHECK (id = 1),
    format      INTEGER NOT NULL,
    token_floor INTEGER NOT NULL
);
INSERT OR IGNORE INTO "dibs_locks_meta" (id, format, token_floor) VALUES (1, 1, 0);
-- Rows
INSERT INTO dibs_locks VALUES
    ('库存:42', '00000000000000000000000000000001', 'exclusive', 'web-1', 40, 'nightly', '2026-01-02 03:04:05.000000', '2100-01-02 03:04:05.123456', 64000000, 1),
    ('pool', '', 'permit', '', 0, '', '2026-01-02 03:04:05.000000', '2100-01-02 03:04:05.123456', 0, 2);
INSERT INTO dibs_locks_claims VALUES
    ('00000000000000000000000000000002', '库存:42', 'shared', 'web-1', 41, 'nightly', '2026-01-02 03:04:05.000000', '2100-01-02 03:04:05.123456', 0, 101, 1),
    ('00000000000000000000000000000003', 'pool', 'permit', 'web-1', 42, 'nightly', '2026-01-02 03:04:05.000000', '2100-01-02 03:04:05.123456', 1, 102, 0),
    ('00000000000000000000000000000004', 'pool', 'exclusive', 'web-1', 43, 'nightly', '2026-01-02 03:04:05.000000', '2100-01-02 03:04:05.123456', 0, 103, 1);
INSERT INTO dibs_locks_records VALUES
    ('库存:42', '00000000000000000000000000000001', '2100-01-02 03:04:05.123456', x'01646f6e65');
UPDATE dibs_locks_meta SET token_floor = 320000000000000000;
