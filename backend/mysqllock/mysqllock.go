// Package mysqllock keeps locks in MySQL or MariaDB tables. Leases expire by the
// server's clock, and all clients must write to one primary. A failover to an
// asynchronous replica, or a crash with innodb_flush_log_at_trx_commit other than
// 1, can lose a grant and so admit a second holder.
//
// No connection is tied to a holder or a waiter. While a client has waiters it
// polls for all of them with one query.
//
// Importing it registers the URLs mysql:// and mariadb://.
package mysqllock

import (
	"database/sql"
	_ "embed"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/sqlstore"
)

type config struct{ table string }

// Option configures the backend.
type Option func(*config)

// WithTable names the lock table, as "name" or "database.name". The default is
// dibs_locks. Three more tables have that name and a suffix.
func WithTable(name string) Option { return func(c *config) { c.table = name } }

func tablesFor(opts []Option) (sqlstore.Tables, error) {
	c := config{table: sqlstore.DefaultTable}
	for _, opt := range opts {
		opt(&c)
	}
	return sqlstore.TablesFor(c.table, quote)
}

// New keeps locks in the caller's database, which it does not close, and makes
// its tables on first use. db comes from go-sql-driver/mysql and has autocommit
// on.
func New(db *sql.DB, opts ...Option) dibs.Backend {
	return driver.NewBackend(func(client driver.Listener) (driver.Driver, error) {
		if db == nil {
			return nil, driver.Invalidf("mysqllock.New was given a nil database")
		}
		tables, err := tablesFor(opts)
		if err != nil {
			return nil, err
		}
		return newStore(db, tables, client, nil), nil
	})
}

//go:embed schema.sql
var schema string

// Schema returns the statements that make the tables, for a migration or for a
// user who may not create them. They can be run again.
func Schema(opts ...Option) (string, error) {
	tables, err := tablesFor(opts)
	if err != nil {
		return "", err
	}
	return tables.Expand(schema), nil
}
