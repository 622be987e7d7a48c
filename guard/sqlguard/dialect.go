package sqlguard

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/dibs/dibs/guard/internal/sqlfence"
	"github.com/dibs/dibs/internal/driver"
)

// Dialect is the kind of database.
type Dialect int

// The dialects.
const (
	PostgreSQL = Dialect(sqlfence.PostgreSQL) // with any driver
	MySQL      = Dialect(sqlfence.MySQL)      // and MariaDB
	SQLite     = Dialect(sqlfence.SQLite)     // 3.35 or later
)

func checkTarget(db *sql.DB, dialect Dialect, table string) error {
	switch {
	case db == nil:
		return driver.Invalidf("the database is nil")
	case dialect < PostgreSQL || dialect > SQLite:
		return driver.Invalidf("the dialect must be sqlguard.PostgreSQL, sqlguard.MySQL or sqlguard.SQLite")
	}
	return sqlfence.CheckTable(table)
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

// mustPrepare reports whether a driver must not paste args into a statement. It would
// escape them as UTF-8, and in a character set that a MySQL server forces, such as GBK,
// a byte above ASCII can swallow the backslash.
func (d Dialect) mustPrepare(args ...any) bool {
	return d == MySQL && slices.ContainsFunc(args, mayBeMisread)
}

func mayBeMisread(arg any) bool {
	value, err := sqldriver.DefaultParameterConverter.ConvertValue(arg)
	text, _ := value.(string)
	if bytes, ok := value.([]byte); ok {
		text = string(bytes)
	}
	return err != nil || strings.ContainsFunc(text, func(r rune) bool { return r > unicode.MaxASCII })
}
