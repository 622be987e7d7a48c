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
