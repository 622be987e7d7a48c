package sqlguard

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dibs/dibs/internal/driver"
)

// Dialect is the kind of database.
type Dialect int

// The dialects.
const (
	PostgreSQL Dialect = iota + 1
	MySQL              // and MariaDB
	SQLite             // 3.35 or later
)

func checkTarget(db *sql.DB, dialect Dialect, table string) error {
	switch {
	case db == nil:
		return driver.Invalidf("the database is nil")
	case dialect < PostgreSQL || dialect > SQLite:
		return driver.Invalidf("the dialect must be sqlguard.PostgreSQL, sqlguard.MySQL or sqlguard.SQLite")
	}
	return checkIdentifiers("table's name", strings.Split(table, ".")...)
}

func checkIdentifiers(what string, names ...string) error {
	for _, name := range names {
		if err := driver.CheckName(what, name); err != nil {
			return err
		}
	}
	return nil
}

// quote uses backticks in SQLite, which reads a misspelt name in double quotes as a string.
func (d Dialect) quote(name string) string {
	mark := "`"
	if d == PostgreSQL {
		mark = `"`
	}
	return mark + strings.ReplaceAll(name, mark, mark+mark) + mark
}

func (d Dialect) quoteTable(name string) string {
	parts := strings.Split(name, ".")
	for i, part := range parts {
		parts[i] = d.quote(part)
	}
	return strings.Join(parts, ".")
}

func (d Dialect) parameter(n int) string {
	if d == PostgreSQL {
		return "$" + strconv.Itoa(n)
	}
	return "?"
}

// statements work on the table of stamps. All but create take the name first.
type statements struct {
	create string
	raise  string   // to the token, unless the row is of another format
	read   string   // format and token
	hold   []string // likewise, and the first locks the row
}

func (d Dialect) statements(table string) statements {
	table = d.quoteTable(table)
	const create = "CREATE TABLE IF NOT EXISTS %s (name %s NOT NULL PRIMARY KEY, token BIGINT NOT NULL, format SMALLINT NOT NULL)%s"
	values := fmt.Sprintf(" (name, token, format) VALUES (%s, %s, 1) ", d.parameter(1), d.parameter(2))
	s := statements{
		create: fmt.Sprintf(create, table, "TEXT", ""),
		raise: "INSERT INTO " + table + " AS stamp" + values +
			"ON CONFLICT (name) DO UPDATE SET token = excluded.token WHERE stamp.format = 1 AND stamp.token < excluded.token",
		read: "SELECT format, token FROM " + table + " WHERE name = " + d.parameter(1),
	}
	switch d {
	case PostgreSQL:
		s.hold = []string{s.read + " FOR UPDATE"}
	case MySQL:
		s.create = fmt.Sprintf(create, table, "VARBINARY(512)", " ENGINE=InnoDB") // text would pad and fold
		s.raise = "INSERT INTO " + table + values + "ON DUPLICATE KEY UPDATE token = IF(format = 1, GREATEST(token, VALUES(token)), token)"
		// A locking read looks past the snapshot. The plain one refuses a transaction
		// whose snapshot, and so what it has read, is older than the stamp.
		s.hold = []string{s.read + " FOR UPDATE", s.read}
	case SQLite:
		s.hold = []string{"UPDATE " + table + " SET token = token WHERE name = ? RETURNING format, token"}
	}
	return s
}

// checkIsolation refuses sessions that read dirty: a holder would see the writes of
// a stale one before they are rolled back, and commit them as its own.
func (d Dialect) checkIsolation(ctx context.Context, db *sql.DB) error {
	if d != MySQL {
		return nil
	}
	// The variable's name depends on the server.
	const query = "SHOW SESSION VARIABLES WHERE Variable_name IN ('transaction_isolation', 'tx_isolation')"
	var variable, level string
	if err := db.QueryRowContext(ctx, query).Scan(&variable, &level); err != nil {
		return fmt.Errorf("dibs: reading the isolation level: %w", err)
	}
	if level == "READ-UNCOMMITTED" {
		return driver.Unsupportedf("%s is READ-UNCOMMITTED, so a holder could read the writes of a stale one: use READ-COMMITTED or above", variable)
	}
	return nil
}

// Without importing a driver, these errors are known only by their text: MySQL's
// deadlock, lock timeout and changed snapshot, and SQLite's SQLITE_BUSY.
var contentionText = regexp.MustCompile(`\bError (1213|1205|1020)\b|database is locked`)

// isContention reports whether the database refused a statement because of another session.
func isContention(err error) bool {
	var postgres interface{ SQLState() string }
	if errors.As(err, &postgres) {
		return slices.Contains([]string{"40001", "40P01"}, postgres.SQLState())
	}
	return contentionText.MatchString(err.Error())
}
