// Package sqlitelock keeps locks in a SQLite file, for the processes of one host.
// The file must be on a local disk, and leases expire by the host's wall clock.
// SQLite has one writer at a time, so a process that is frozen in the middle of a
// write holds up all the others until it goes on or dies.
//
// Importing it registers the URLs sqlite:///absolute/path and sqlite:relative/path.
package sqlitelock

import (
	"database/sql"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/sqlstore"
)

type config struct{ table string }

// Option configures the backend.
type Option func(*config)

// WithTable names the lock table, which is dibs_locks by default. Three more
// tables have that name and a suffix.
func WithTable(name string) Option { return func(c *config) { c.table = name } }

// New keeps locks in the caller's database, beside its other tables, and makes
// its own on first use. It changes none of db's settings, and does not close it.
func New(db *sql.DB, opts ...Option) dibs.Backend {
	return driver.NewBackend(func(client driver.Listener) (driver.Driver, error) {
		if db == nil {
			return nil, driver.Invalidf("sqlitelock.New was given a nil database")
		}
		c := config{table: sqlstore.DefaultTable}
		for _, opt := range opts {
			opt(&c)
		}
		dialect, err := newDialect(c.table)
		if err != nil {
			return nil, err
		}
		dialect.ProbeServer = checkLocal
		return sqlstore.New(sqlstore.Pool{DB: db}, dialect, client), nil
	})
}
