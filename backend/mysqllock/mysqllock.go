// Package mysqllock keeps locks in MySQL or MariaDB tables. Leases expire by the
// server's clock, and all clients must write to one primary. After a failover, or a
// restart of a server whose commits are not durable, new locks wait while holders
// put theirs back: see [WithRecovery].
//
// A client keeps one connection while it holds or waits for locks, if the pool can spare
// that, and up to three of its waiters block on one more each until their turn. Other
// waiters poll.
//
// Importing it registers the URLs mysql:// and mariadb://.
package mysqllock

import (
	"database/sql"
	_ "embed"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/sqlstore"
)

type config struct {
	table    string
	recovery time.Duration
}

// Option configures the backend.
type Option func(*config)

// WithTable names the lock table, as "name" or "database.name". The default is
// dibs_locks. Three more tables have that name and a suffix.
func WithTable(name string) Option { return func(c *config) { c.table = name } }

// WithRecovery sets how long no new lock is granted after a restart or a failover that
// may have lost some. A lease whose TTL is no longer than that is safe even if its holder
// cannot reach the new primary. The default is 15 s, and 0 turns it off.
func WithRecovery(d time.Duration) Option { return func(c *config) { c.recovery = d } }

func settingsFor(opts []Option) (sqlstore.Settings, error) {
	c := config{table: sqlstore.DefaultTable, recovery: driver.DefaultRecovery}
	for _, opt := range opts {
		opt(&c)
	}
	return sqlstore.NewSettings(c.table, quote, c.recovery)
}

// New keeps locks in the caller's database, which it does not close, and makes
// its tables on first use. db comes from go-sql-driver/mysql and has autocommit
// on. On MySQL, multiStatements=true makes contended locks several times faster.
func New(db *sql.DB, opts ...Option) dibs.Backend {
	return driver.NewBackend(func(client driver.Listener) (driver.Driver, error) {
		if db == nil {
			return nil, driver.Invalidf("mysqllock.New was given a nil database")
		}
		s, err := settingsFor(opts)
		if err != nil {
			return nil, err
		}
		return newStore(db, s, client), nil
	})
}

//go:embed schema.sql
var schema string

// Schema returns the statements that make the tables, for a migration or for a
// user who may not create them. They can be run again.
func Schema(opts ...Option) (string, error) {
	s, err := settingsFor(opts)
	if err != nil {
		return "", err
	}
	return s.Tables.Expand(schema), nil
}
