CREATE TABLE IF NOT EXISTS `dibs_locks` (
    name     VARBINARY(518) NOT NULL PRIMARY KEY,
    claim_id VARBINARY(32)  NOT NULL DEFAULT '',
    mode     VARCHAR(16)    NOT NULL DEFAULT '',
    host     VARBINARY(255) NOT NULL DEFAULT '',
    pid      BIGINT         NOT NULL DEFAULT 0,
    label    VARBINARY(255) NOT NULL DEFAULT '',
    since    DATETIME(6)    NOT NULL DEFAULT '1970-01-01 00:00:00',
    expires  DATETIME(6)    NOT NULL DEFAULT '1970-01-01 00:00:00',
    token    BIGINT         NOT NULL DEFAULT 0,
    claims   INT            NOT NULL DEFAULT 0
) ENGINE = InnoDB CHARACTER SET ascii;
CREATE TABLE IF NOT EXISTS `dibs_locks_claims` (
    claim_id VARBINARY(32)  NOT NULL PRIMARY KEY,
    name     VARBINARY(518) NOT NULL,
    mode     VARCHAR(16)    NOT NULL,
    host     VARBINARY(255) NOT NULL,
    pid      BIGINT         NOT NULL,
    label    VARBINARY(255) NOT NULL,
    since    DATETIME(6)    NOT NULL,
    expires  DATETIME(6)    NOT NULL,
    permits  INT            NOT NULL,
    stamp    BIGINT         NOT NULL,
    place    BIGINT         NOT NULL,
    INDEX `dibs_locks_claims_place` (name, place)
) ENGINE = InnoDB CHARACTER SET ascii;
CREATE TABLE IF NOT EXISTS `dibs_locks_records` (
    name     VARBINARY(518) NOT NULL PRIMARY KEY,
    claim_id VARBINARY(32)  NOT NULL,
    expires  DATETIME(6)    NOT NULL,
    value    MEDIUMBLOB     NOT NULL,
    INDEX `dibs_locks_records_expiry` (expires)
) ENGINE = InnoDB;
CREATE TABLE IF NOT EXISTS `dibs_locks_meta` (
    id          INT    NOT NULL PRIMARY KEY CHECK (id = 1),
    format      INT    NOT NULL,
    token_floor BIGINT NOT NULL
) ENGINE = InnoDB;
INSERT IGNORE INTO `dibs_locks_meta` (id, format, token_floor) VALUES (1, 1, 0);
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
