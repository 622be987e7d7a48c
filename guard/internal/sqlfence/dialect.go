package sqlfence

import (
	"encoding/hex"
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
	MySQL
	SQLite
)

// CheckTable refuses a name that cannot be quoted.
func CheckTable(name string) error {
	return CheckIdentifiers("table's name", strings.Split(name, ".")...)
}

// CheckIdentifiers refuses names that cannot be quoted. what says in the error which kind of name
// it is.
func CheckIdentifiers(what string, names ...string) error {
	for _, name := range names {
		if err := driver.CheckName(what, name); err != nil {
			return err
		}
	}
	return nil
}

// Quote makes an identifier. It uses backticks in SQLite, which reads a misspelt name in double quotes as a string.
func (d Dialect) Quote(name string) string {
	mark := "`"
	if d == PostgreSQL {
		mark = `"`
	}
	return mark + strings.ReplaceAll(name, mark, mark+mark) + mark
}

// QuoteTable is Quote for a name that may begin with a schema and a dot.
func (d Dialect) QuoteTable(name string) string {
	parts := strings.Split(name, ".")
	for i, part := range parts {
		parts[i] = d.Quote(part)
	}
	return strings.Join(parts, ".")
}

// Parameter marks a statement's nth argument, from 1.
func (d Dialect) Parameter(n int) string {
	if d == PostgreSQL {
		return "$" + strconv.Itoa(n)
	}
	return "?"
}

// nameArgument is a lock's name as the statements take it. MySQL gets it in hexadecimal, since
// a character set that the server forces on a connection can change or misread other text.
func (d Dialect) nameArgument(name string) string {
	if d == MySQL {
		return hex.EncodeToString([]byte(name))
	}
	return name
}

// statements work on the table of stamps. All but create take the name first.
type statements struct {
	create string
	raise  string   // to the token, unless the row is of another format
	read   string   // format and token
	hold   []string // likewise, and the first locks the row
}

// statements returns the statements for a table, whose name is quoted.
func (d Dialect) statements(table string) statements {
	const create = "CREATE TABLE IF NOT EXISTS %s (name %s NOT NULL PRIMARY KEY, token BIGINT NOT NULL, format SMALLINT NOT NULL)%s"
	name := d.Parameter(1)
	if d == MySQL {
		name = "UNHEX(?)"
	}
	values := fmt.Sprintf(" (name, token, format) VALUES (%s, %s, 1) ", name, d.Parameter(2))
	s := statements{
		create: fmt.Sprintf(create, table, "TEXT", ""),
		raise: "INSERT INTO " + table + " AS stamp" + values +
			"ON CONFLICT (name) DO UPDATE SET token = excluded.token WHERE stamp.format = 1 AND stamp.token < excluded.token",
		read: "SELECT format, token FROM " + table + " WHERE name = " + name,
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

// Without importing a driver, these errors are known only by their text: MySQL's
// deadlock, lock timeout and changed snapshot, and SQLite's SQLITE_BUSY.
var contentionText = regexp.MustCompile(`\bError (1213|1205|1020)\b|database is locked`)

// IsContention reports whether the database refused a statement because of another session.
func IsContention(err error) bool {
	var postgres interface{ SQLState() string }
	if errors.As(err, &postgres) {
		return slices.Contains([]string{"40001", "40P01"}, postgres.SQLState())
	}
	return contentionText.MatchString(err.Error())
}
