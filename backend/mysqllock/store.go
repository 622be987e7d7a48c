package mysqllock

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/sqlstore"
)

const (
	quote = "`"

	// read_only does not stop an administrator, whose locks on a replica would
	// exclude nobody. It is a number or a word, depending on the release.
	writable = "CONCAT(@@GLOBAL.read_only) IN ('0', 'OFF')"

	timeLimit = "/*M!100102 SET STATEMENT max_statement_time = "

	byKey  = " FORCE INDEX (PRIMARY)"
	end    = " AND NO CHAIN NO RELEASE"
	commit = "COMMIT" + end
	reset  = "SET SESSION wait_timeout = @dibs_wait_timeout, SESSION innodb_lock_wait_timeout = @dibs_lock_timeout, SESSION sql_safe_updates = @dibs_safe_updates"

	lockTimeout  = 1205
	duplicateKey = 1062
)

var begin = []string{
	"SET @dibs_wait_timeout = @@SESSION.wait_timeout, @dibs_lock_timeout = @@SESSION.innodb_lock_wait_timeout, " +
		"@dibs_safe_updates = @@SESSION.sql_safe_updates, SESSION sql_safe_updates = 0, SESSION innodb_lock_wait_timeout = 1, SESSION wait_timeout = " + sqlstore.AbandonAfter,
	"SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
	"START TRANSACTION",
}

func newStore(db *sql.DB, s sqlstore.Settings, client driver.Listener) *sqlstore.Store {
	fast, tables := &fastPaths{}, &locator{tables: s.Tables}
	spare := func(ctx context.Context) (*sql.Conn, error) { return sqlstore.Overflow(ctx, db, db.Conn) }
	return sqlstore.New(sqlstore.Pool{DB: db, Spare: spare}, &sqlstore.Dialect{
		Tables:      s.Tables,
		Schema:      schema,
		Now:         "UTC_TIMESTAMP(6)",
		ReadTime:    "CAST(%s AS CHAR)", // out of reach of the driver's parseTime and loc
		TimeLayout:  sqlstore.ZonelessTime,
		Writable:    writable,
		Begin:       begin,
		Commit:      []string{commit, reset},
		Rollback:    []string{"ROLLBACK" + end, reset},
		Pipeline:    fast.pipeline,
		Rows:        sqlstore.Values,
		OnConflict:  onConflict,
		Lock:        lock,
		ByKey:       joinKeys,
		OnPrimary:   onPrimary,
		Heartbeat:   fast.Heartbeat,
		Classify:    classify,
		Diagnose:    tables.diagnose,
		Bind:        bind,
		Prepare:     true,
		ProbeServer: fast.probeServer,
		Recovery:    sqlstore.Recovery{Time: s.Recovery, Server: incarnationColumn, Observe: newMonitor().observe},
		Locator:     tables,
		FastPaths:   fast,
		SignalLocks: fast,
	}, client)
}

// lock bounds its wait by the statement's time, since a wait for a row can only be
// bounded in whole seconds. MySQL and MariaDB each skip the other's comments.
func lock(selection string, wait time.Duration) string {
	if wait > 0 {
		return fmt.Sprintf(timeLimit+"%.3f FOR */ SELECT /*+ MAX_EXECUTION_TIME(%d) */ %s FOR UPDATE",
			wait.Seconds(), wait.Milliseconds(), selection)
	}
	return "SELECT " + selection + " FOR UPDATE /*!80001 SKIP LOCKED */ /*M!100600 SKIP LOCKED */"
}

// joinKeys is a join because MariaDB scans the table for a list with most of its keys,
// whatever the hint.
func joinKeys(table, key string, keys []string) (string, []any) {
	if len(keys) == 1 {
		return table + " WHERE " + key + " = ?", []any{keys}
	}
	return "(SELECT " + literal(keys[0]) + " AS wanted UNION ALL SELECT " + joined(keys[1:], " UNION ALL SELECT ") + ") AS list STRAIGHT_JOIN " +
		table + byKey + " WHERE " + key + " = wanted", nil
}

// onPrimary ends the query in the words that proxies look for. They lock nothing.
func onPrimary(query string, columns int) string {
	return query + " UNION ALL SELECT " + sqlstore.Repeat("NULL", columns) + " FROM {meta} WHERE false FOR UPDATE"
}

func onConflict(key string, columns []string) string {
	if len(columns) == 0 {
		return " ON DUPLICATE KEY UPDATE " + key + " = " + key
	}
	return " ON DUPLICATE KEY UPDATE " + sqlstore.Assignments(columns, "VALUES(", ")")
}

func (s *fastPaths) probeServer(ctx context.Context, db sqlstore.Session) error {
	var autocommit bool
	var version string
	switch err := db.Get(ctx, "SELECT @@SESSION.autocommit, VERSION()", nil, &autocommit, &version); {
	case err != nil:
		return err
	case !autocommit:
		return driver.Invalidf("the database's connections have autocommit off, so a grant would never be committed: add autocommit=1 to the DSN")
	}
	s.mariaDB.Store(strings.Contains(version, "MariaDB"))
	return s.probeScripts(ctx, db)
}

func classify(err error) sqlstore.Fault {
	failure, ok := errors.AsType[*mysql.MySQLError](err)
	if !ok {
		return sqlstore.OtherFault
	}
	switch failure.Number {
	case lockTimeout, 3572, 1969, 3024: // also NOWAIT, and the statement timeout on MariaDB and on MySQL
		return sqlstore.Blocked
	case 1213, 1020, 1412: // deadlock, changed since the snapshot, table just made
		return sqlstore.Contention
	case 1146:
		return sqlstore.NoTable
	case 1054:
		return sqlstore.NoColumn
	case 1290, 1792, 1836:
		return sqlstore.ReadOnly
	case 1142, 1143:
		return sqlstore.Denied
	}
	return sqlstore.OtherFault
}
