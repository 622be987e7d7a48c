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
