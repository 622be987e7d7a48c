// Package sqlguard protects data in PostgreSQL, MySQL, MariaDB or SQLite from lost
// updates, with a lease's fencing token from any dibs backend, or optimistically
// with no lock at all. It works on [database/sql], with the caller's driver.
//
// Only writers that use it are checked. Reads must go to the primary, and in MySQL
// the tables must be transactional. A process that is paused in a transaction keeps
// its row locks, which delays the next holder until the server ends that session.
//
// With a lock, call [Guard.Stamp], then begin a transaction, read and write, and
// end it with [Guard.Commit]. Without one, call [Table.Update]. docs/guards.md
// explains both.
package sqlguard

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/dibs/dibs/guard/internal/guarding"
	"github.com/dibs/dibs/guard/internal/sqlfence"
	"github.com/dibs/dibs/internal/driver"
)

// Match these with [errors.Is]. They are the same values as in the other guards.
var (
	// ErrStale means that a later holder has stamped the data. Nothing was written.
	ErrStale = guarding.ErrStale

	// ErrConflict means that others got in first on every attempt. Nothing was written.
	ErrConflict = guarding.ErrConflict
)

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

// New returns a guard for the data in db, and creates its table if that is
// missing. Without the right to do so, the error has the statement to run. In
// MySQL, a db that defaults to READ UNCOMMITTED gives [errors.ErrUnsupported].
func New(ctx context.Context, db *sql.DB, dialect Dialect, opts ...Option) (*Guard, error) {
	c := config{table: sqlfence.DefaultTable}
	for _, opt := range opts {
		opt(&c)
	}
	if err := checkTarget(db, dialect, c.table); err != nil {
		return nil, err
	}
	if err := db.PingContext(ctx); err != nil {
		return nil, fmt.Errorf("dibs: reaching the database: %w", err)
	}
	if err := dialect.checkIsolation(ctx, db); err != nil {
		return nil, err
	}
	stamps, err := sqlfence.Open(ctx, pool{db}, sqlfence.Dialect(dialect), c.table, nil)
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

// Commit commits tx if the stamps of all the fences still stand. Otherwise it
// rolls tx back and returns [ErrStale]. Either way tx is over. It works at any
// isolation level that has no dirty reads, and errors of the database are passed
// on for [errors.As].
//
// The stamps are checked last so that a holder that is paused earlier does not
// keep its successor from stamping.
func (g *Guard) Commit(ctx context.Context, tx *sql.Tx, fences ...Fence) error {
	if err := g.Check(ctx, tx, fences...); err != nil {
		return err
	}
	return tx.Commit()
}

// Check is [Guard.Commit] for a transaction that other code commits, such as an ORM.
// After nil the stamps stand until tx ends, and the next holder's Stamp waits for
// that, so call it last. After an error tx has been rolled back.
func (g *Guard) Check(ctx context.Context, tx *sql.Tx, fences ...Fence) error {
	if tx == nil {
		return driver.Invalidf("the transaction is nil")
	}
	return sqlfence.Hold(ctx, g.stamps, transaction{tx}, fences)
}

type pool struct{ db *sql.DB }

func (p pool) QueryRow(ctx context.Context, query string, args ...any) sqlfence.Row {
	return p.db.QueryRowContext(ctx, query, args...)
}

func (p pool) Exec(ctx context.Context, statement string, args ...any) error {
	_, err := p.db.ExecContext(ctx, statement, args...)
	return err
}

type transaction struct{ tx *sql.Tx }

func (t transaction) QueryRow(ctx context.Context, query, name string) sqlfence.Row {
	return t.tx.QueryRowContext(ctx, query, name)
}

func (t transaction) Rollback(context.Context) error { return t.tx.Rollback() }
