// Package pglock keeps locks in PostgreSQL tables. Leases expire by the server's
// clock. After a failover or a crash that may have lost commits, no new lock is
// granted for 15 s, while holders put their leases back: see [WithRecovery].
//
// No connection is tied to a holder or a waiter. A client that has had to wait
// opens one connection outside the application's pool, to LISTEN; behind a pooler it
// polls. While that pool is full, a holder's calls open another.
//
// Importing it registers the URLs postgres:// and postgresql://.
package pglock

import (
	"database/sql"
	_ "embed"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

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

// WithTable names the lock table, as "name" or "schema.name". The default is
// dibs_locks. Three more tables have that name and a suffix.
func WithTable(name string) Option { return func(c *config) { c.table = name } }

// WithRecovery sets how long no new lock is granted after a restart or a failover that may
// have lost commits, while holders put their leases back. The default is 15 s, and 0
// turns it off. Give all clients the same, and no less than the TTLs that it should cover.
func WithRecovery(d time.Duration) Option { return func(c *config) { c.recovery = d } }

func settingsFor(opts []Option) (sqlstore.Settings, error) {
	c := config{table: sqlstore.DefaultTable, recovery: driver.DefaultRecovery}
	for _, opt := range opts {
		opt(&c)
	}
	return sqlstore.NewSettings(c.table, quote, c.recovery)
}

// New keeps locks in the database of the caller's pool, which it does not close.
// It makes its tables on first use.
func New(pool *pgxpool.Pool, opts ...Option) dibs.Backend {
	return driver.NewBackend(func(client driver.Listener) (driver.Driver, error) {
		if pool == nil {
			return nil, driver.Invalidf("pglock.New was given a nil pool")
		}
		with, err := settingsFor(opts)
		if err != nil {
			return nil, err
		}
		return newStoreOnPool(pool, with, client)
	})
}

// NewDB is [New] for database/sql. With any driver but pgx's own, waiters poll.
func NewDB(db *sql.DB, opts ...Option) dibs.Backend {
	return driver.NewBackend(func(client driver.Listener) (driver.Driver, error) {
		if db == nil {
			return nil, driver.Invalidf("pglock.NewDB was given a nil database")
		}
		with, err := settingsFor(opts)
		if err != nil {
			return nil, err
		}
		return newStore(db, with, client), nil
	})
}

//go:embed schema.sql
var schema string

// Schema returns the statements that make the tables, for a migration or for a
// user who may not create them. They can be run again.
func Schema(opts ...Option) (string, error) {
	with, err := settingsFor(opts)
	if err != nil {
		return "", err
	}
	return with.Tables.Expand(schema), nil
}
