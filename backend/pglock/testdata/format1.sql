CREATE TABLE IF NOT EXISTS "dibs_locks" (
    name     text COLLATE "C" PRIMARY KEY,
    claim_id text COLLATE "C" NOT NULL DEFAULT '',
    mode     text        NOT NULL DEFAULT '',
    host     text        NOT NULL DEFAULT '',
    pid      bigint      NOT NULL DEFAULT 0,
    label    text        NOT NULL DEFAULT '',
    since    timestamptz NOT NULL DEFAULT 'epoch',
    expires  timestamptz NOT NULL DEFAULT 'epoch',
    token    bigint      NOT NULL DEFAULT 0,
    claims   integer     NOT NULL DEFAULT 0
) WITH (fillfactor = 50);
CREATE TABLE IF NOT EXISTS "dibs_locks_claims" (
    claim_id text COLLATE "C" PRIMARY KEY,
    name     text COLLATE "C" NOT NULL,
    mode     text        NOT NULL,
    host     text        NOT NULL,
    pid      bigint      NOT NULL,
    label    text        NOT NULL,
    since    timestamptz NOT NULL,
    expires  timestamptz NOT NULL,
    permits  integer     NOT NULL,
    stamp    bigint      NOT NULL,
    place    bigint      NOT NULL
) WITH (fillfactor = 50);
CREATE INDEX IF NOT EXISTS "dibs_locks_claims_place" ON "dibs_locks_claims" (name, place);
CREATE TABLE IF NOT EXISTS "dibs_locks_records" (
    name     text COLLATE "C" PRIMARY KEY,
    claim_id text        NOT NULL,
    expires  timestamptz NOT NULL,
    value    bytea       NOT NULL
);
CREATE INDEX IF NOT EXISTS "dibs_locks_records_expiry" ON "dibs_locks_records" (expires);
CREATE TABLE IF NOT EXISTS "dibs_locks_meta" (
    id          integer PRIMARY KEY CHECK (id = 1),
    format      integer NOT NULL,
    token_floor bigint  NOT NULL
);
INSERT INTO "dibs_locks_meta" (id, format, token_floor) VALUES (1, 1, 0) ON CONFLICT DO NOTHING;
-- Rows
INSERT INTO dibs_locks VALUES
    ('库存:42', '00000000000000000000000000000001', 'exclusive', 'web-1', 40, 'nightly', '2026-01-02 03:04:05.000000+00', '2100-01-02 03:04:05.123456+00', 64000000, 1),
    ('pool', '', 'permit', '', 0, '', '2026-01-02 03:04:05.000000+00', '2100-01-02 03:04:05.123456+00', 0, 2);
INSERT INTO dibs_locks_claims VALUES
    ('00000000000000000000000000000002', '库存:42', 'shared', 'web-1', 41, 'nightly', '2026-01-02 03:04:05.000000+00', '2100-01-02 03:04:05.123456+00', 0, 101, 1),
    ('00000000000000000000000000000003', 'pool', 'permit', 'web-1', 42, 'nightly', '2026-01-02 03:04:05.000000+00', '2100-01-02 03:04:05.123456+00', 1, 102, 0),
    ('00000000000000000000000000000004', 'pool', 'exclusive', 'web-1', 43, 'nightly', '2026-01-02 03:04:05.000000+00', '2100-01-02 03:04:05.123456+00', 0, 103, 1);
INSERT INTO dibs_locks_records VALUES
    ('库存:42', '00000000000000000000000000000001', '2100-01-02 03:04:05.123456+00', '\x01646f6e65');
UPDATE dibs_locks_meta SET token_floor = 320000000000000000;
