// Package pgxguard protects data in PostgreSQL from lost updates, with a lease's
// fencing token from any dibs backend. It is package sqlguard's guard for pgx, and the
// two can share a table.
//
// Only writers that use it are checked, and reads must go to the primary. A process
// that is paused in a transaction keeps its row locks, which delays the next holder
// until the server ends that session.
//
// Call [Guard.Stamp], then begin a transaction, read and write, and end it with
// [Guard.Commit]. docs/guards.md explains why.
package pgxguard

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/dibs/dibs/guard/internal/guarding"
	"github.com/dibs/dibs/guard/internal/sqlfence"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/searchpath/pgxpath"
)

// ErrStale means that a later holder has stamped the data. Nothing was written. It is
// the same value as in the other guards.
var ErrStale = guarding.ErrStale

// Guard fences transactions. It keeps one row for each lock name, with the highest
// token seen, in the database that has the data. It is safe for concurrent use.
type Guard struct {
	stamps *sqlfence.Table
}

type config struct {
	table string
}

// Option configures a [Guard].
type Option func(*config)

// WithTable replaces "dibs_fences" as the table of stamps. The name may begin with
// a schema and a dot.
func WithTable(name string) Option { return func(c *config) { c.table = name } }

// New returns a guard for the data in pool's database, and creates its table if that
// is missing. Without the right to do so, the error has the statement to run.
func New(ctx context.Context, pool *pgxpool.Pool, opts ...Option) (*Guard, error) {
	c := config{table: sqlfence.DefaultTable}
	for _, opt := range opts {
		opt(&c)
	}
	if pool == nil {
		return nil, driver.Invalidf("the pool is nil")
	}
	if err := sqlfence.CheckTable(c.table); err != nil {
		return nil, err
	}
	if err := pool.Ping(ctx); err != nil {
		return nil, fmt.Errorf("dibs: reaching the database: %w", err)
	}
	stamps, err := sqlfence.Open(ctx, database{pool}, sqlfence.PostgreSQL, c.table, pgxpath.OfHooks(pool))
	if err != nil {
		return nil, err
	}
	return &Guard{stamps}, nil
}

// Fence is the right to write until a later token is stamped. It can be used for
// any number of commits.
type Fence sqlfence.Fence

// Stamp records that the lock name is held with token, which shuts out all earlier
// holders. It returns [ErrStale] if a later token is there already.
//
// Call it before reading the data, and before beginning the transaction. It
// commits by itself, on a connection from the pool.
func (g *Guard) Stamp(ctx context.Context, name string, token int64) (Fence, error) {
	fence, err := g.stamps.Stamp(ctx, name, token)
	return Fence(fence), err
}

// Commit commits tx if the stamps of all the fences still stand. Otherwise it rolls
// tx back and returns [ErrStale]. Either way tx is over. It works at every isolation
// level, and errors of the database are passed on for [errors.As].
func (g *Guard) Commit(ctx context.Context, tx pgx.Tx, fences ...Fence) error {
	if err := g.Check(ctx, tx, fences...); err != nil {
		return err
	}
	return tx.Commit(ctx)
}

// Check is [Guard.Commit] for a transaction that other code commits, as [pgx.BeginFunc]
// does. After nil the stamps stand until tx ends, and the next holder's Stamp waits for
// that, so call it last. After an error tx has been rolled back: if tx is nested, only
// to its savepoint.
func (g *Guard) Check(ctx context.Context, tx pgx.Tx, fences ...Fence) error {
	if tx == nil {
		return driver.Invalidf("the transaction is nil")
	}
	return sqlfence.Hold(ctx, g.stamps, transaction{tx}, fences)
}

type database struct{ pool *pgxpool.Pool }

func (d database) QueryRow(ctx context.Context, query string, args ...any) sqlfence.Row {
	return d.pool.QueryRow(ctx, query, args...)
}

func (d database) Exec(ctx context.Context, statement string, args ...any) error {
	_, err := d.pool.Exec(ctx, statement, args...)
	return err
}

type transaction struct{ pgx.Tx }

func (t transaction) QueryRow(ctx context.Context, query, name string) sqlfence.Row {
	return t.Tx.QueryRow(ctx, query, name)
}
