package guards

import (
	"database/sql"
	"errors"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/dibs/dibs/guard/sqlguard"
	"github.com/dibs/dibs/internal/testkit/rig/mysqlrig"
	"github.com/dibs/dibs/internal/testkit/rig/pgrig"
)

// big and big+1 are the same float64.
const big = 1 << 60

const createStock = "CREATE TABLE stock (id INTEGER PRIMARY KEY, units BIGINT NOT NULL, version BIGINT NOT NULL)"

// source is enough for another process to open a database.
type source struct {
	Driver, DSN string
	Dialect     sqlguard.Dialect
}

// database is one database under one set of session settings.
type database struct {
	source
	*sql.DB
	guard *sqlguard.Guard

	snapshot    bool // a transaction reads from a snapshot
	readsBlock  bool // a transaction's reads keep writers out
	writesAlone bool // one transaction writes at a time
}

func TestSQL(t *testing.T) {
	t.Parallel()
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		server := pgrig.Start(t, "fsync=off", "deadlock_timeout=50ms")
		for name, settings := range map[string]string{
			"read committed": "", "repeatable read": "", "serializable": "&default_query_exec_mode=simple_protocol",
		} {
			dsn := server.DatabaseURL(server.NewDatabase(t)) + "?default_transaction_isolation=" + url.PathEscape(name) + settings
			runSuite(t, name, &database{source: source{"pgx", dsn, sqlguard.PostgreSQL}, snapshot: name != "read committed"})
		}
		server.SQL(t, "CREATE USER app PASSWORD 'app'", "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
		app := source{"pgx", "postgres://app:app@" + server.Addr + "/postgres", sqlguard.PostgreSQL}
		withoutDDLRights(t, app, func(create string) { server.SQL(t, create, "GRANT SELECT, INSERT, UPDATE ON dibs_fences TO app") })
		t.Run("pgx", func(t *testing.T) { onPgx(t, server) })
		frozenHolder(t, source{"pgx", server.URL(), sqlguard.PostgreSQL})
	})
	t.Run("mysql", func(t *testing.T) {
		t.Parallel()
		server := mysqlrig.Start(t, "--innodb-flush-log-at-trx-commit=0")
		isolation := "?transaction_isolation="
		if server.MariaDB {
			isolation = "?tx_isolation="
		}
		sessions := map[string]string{
			"read committed, found rows": "'READ-COMMITTED'&clientFoundRows=true",
			"repeatable read":            "'REPEATABLE-READ'",
			"serializable, interpolated": "'SERIALIZABLE'&interpolateParams=true",
		}
		if server.SQL(t, "SHOW VARIABLES LIKE 'innodb_snapshot_isolation'") != "" {
			sessions["repeatable read, strict"] = "'REPEATABLE-READ'&innodb_snapshot_isolation=ON"
		}
		if server.MariaDB {
			sessions["read committed, odd modes"] = "'READ-COMMITTED'&sql_mode='ORACLE,EMPTY_STRING_IS_NULL,NO_BACKSLASH_ESCAPES,TRADITIONAL'"
		}
		for name, settings := range sessions {
			runSuite(t, name, &database{
				source:   source{"mysql", server.DatabaseDSN(server.NewDatabase(t)) + isolation + settings, sqlguard.MySQL},
				snapshot: strings.HasPrefix(name, "repeatable"), readsBlock: strings.HasPrefix(name, "serializable"),
			})
		}
		t.Run("read uncommitted", func(t *testing.T) {
			readUncommitted(t, source{"mysql", server.DatabaseDSN(server.NewDatabase(t)) + isolation + "'READ-UNCOMMITTED'", sqlguard.MySQL})
		})
		t.Run("a forced character set", func(t *testing.T) { forcedCharacterSet(t, server) })
		frozenHolder(t, source{"mysql", server.DSN(), sqlguard.MySQL})
	})
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		file := func(settings string) source {
			return source{"sqlite", filepath.Join(t.TempDir(), "data.db") + "?_pragma=busy_timeout(60000)&_pragma=synchronous(off)" + settings, sqlguard.SQLite}
		}
		runSuite(t, "wal", &database{source: file("&_pragma=journal_mode(wal)"), snapshot: true, writesAlone: true})
		runSuite(t, "journal", &database{source: file(""), readsBlock: true, writesAlone: true})
		frozenHolder(t, file("&_pragma=journal_mode(wal)"))
	})
}

func runSuite(t *testing.T, name string, db *database) {
	t.Run(name, func(t *testing.T) {
		db.DB = db.open(t)
		db.createTogether(t)
		db.must(t, createStock, "CREATE TABLE sales (units BIGINT)")
		tests := map[string]func(*testing.T){
			"G7 only the latest stamp writes":            db.onlyTheLatestStampWrites,
			"G7 tokens are compared exactly":             db.tokensAreComparedExactly,
			"G7 every fence must stand":                  db.everyFenceMustStand,
			"G7 racing holders lose no update":           db.racingHoldersLoseNoUpdate,
			"G7 a check leaves the commit to the caller": db.aCheckLeavesTheCommitToTheCaller,
			"names are compared byte for byte":           db.namesAreBytes,
			"format 1 is read and written":               db.format1IsReadAndWritten,
			"a newer format is refused and kept":         db.aNewerFormatIsRefused,
			"bad input to a guard is refused":            db.badGuardInputIsRefused,
			"a pool of one is enough":                    db.aPoolOfOneIsEnough,
			"optimistic updates lose nothing":            db.optimisticUpdatesLoseNothing,
			"an unchanged value is no conflict":          db.anUnchangedValueIsNoConflict,
			"conflicts end at the bound":                 db.conflictsEndAtTheBound,
			"a change's error undoes its writes":         db.aChangesErrorUndoesItsWrites,
			"identifiers and values stay text":           db.identifiersAndValuesStayText,
			"bad input to an update changes no row":      db.badUpdateInputChangesNoRow,
		}
		if !db.readsBlock {
			tests["G7 a stamp during a transaction is seen"] = db.aStampDuringATransactionIsSeen
		}
		if db.snapshot {
			tests["G7 a snapshot older than the stamp is refused"] = db.anOlderSnapshotIsRefused
		}
		if !db.writesAlone {
			tests["a deadlock is retried"] = db.aDeadlockIsRetried
		}
		for name, test := range tests {
			db.must(t, "DELETE FROM stock", "DELETE FROM sales", "DELETE FROM dibs_fences", "INSERT INTO stock VALUES (1, 0, 0), (2, 0, 0)")
			t.Run(name, test)
		}
	})
}

func (s source) open(t *testing.T) *sql.DB {
	db, err := sql.Open(s.Driver, s.DSN)
	check(t, err)
	db.SetMaxIdleConns(10)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func (db *database) must(t *testing.T, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		_, err := db.Exec(statement)
		check(t, err)
	}
}

func (db *database) want(t *testing.T, query string, want int64) {
	t.Helper()
	var got int64
	if err := db.QueryRow(query).Scan(&got); err != nil || got != want {
		t.Errorf("%s: got %d, %v; want %d", query, got, err, want)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
