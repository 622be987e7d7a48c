// Package sqlfence is the table of stamps in a SQL database, whatever the driver.
package sqlfence

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dibs/dibs/guard/internal/guarding"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/searchpath"
)

// DefaultTable is the name of the table, unless the user gives one.
const DefaultTable = "dibs_fences"

// Row is a query's first row. Without one, Scan's error matches sql.ErrNoRows.
type Row interface {
	Scan(dest ...any) error
}

// DB runs each statement in a transaction of its own.
type DB interface {
	QueryRow(ctx context.Context, query string, args ...any) Row
	Exec(ctx context.Context, statement string, args ...any) error
}

// Tx is the user's transaction.
type Tx interface {
	QueryRow(ctx context.Context, query, name string) Row
	Rollback(ctx context.Context) error
}

// Table has one row for each lock name, with the highest token seen.
type Table struct {
	db      DB
	dialect Dialect
	sql     statements
}

// Open creates the table if it is missing. configured may be nil.
func Open(ctx context.Context, db DB, dialect Dialect, name string, configured searchpath.Configured) (*Table, error) {
	quoted, err := dialect.locate(ctx, db, name, configured)
	if err != nil {
		return nil, fmt.Errorf("dibs: looking for the table of stamps: %w", err)
	}
	t := &Table{db, dialect, dialect.statements(quoted)}
	if t.probe(ctx) == nil {
		return t, nil
	}
	// Creating can fail because another process has just done it.
	createErr := t.exec(ctx, t.sql.create)
	if err := t.probe(ctx); err != nil {
		return nil, fmt.Errorf("dibs: the table of stamps is unusable: %w\nIt should be: %s", errors.Join(createErr, err), t.sql.create)
	}
	return t, nil
}

func (t *Table) probe(ctx context.Context) error {
	_, err := t.read(ctx, "")
	return err
}

// Fence is a stamp that was made.
type Fence = struct {
	name  string
	token int64
}

// Stamp raises the stamp on name to token.
func (t *Table) Stamp(ctx context.Context, name string, token int64) (Fence, error) {
	if err := errors.Join(driver.CheckName("name", name), guarding.CheckToken(token)); err != nil {
		return Fence{}, err
	}
	// The count of affected rows would not do: in MySQL it depends on clientFoundRows.
	var stamp guarding.Stamp
	err := t.exec(ctx, t.sql.raise, t.dialect.nameArgument(name), token)
	if err == nil {
		stamp, err = t.read(ctx, name)
	}
	if err != nil {
		return Fence{}, fmt.Errorf("dibs: stamping %q: %w", name, err)
	}
	if err := stamp.Admits(name, token); err != nil {
		return Fence{}, err
	}
	return Fence{name, token}, nil
}

// Hold checks the stamps, and keeps them from changing until tx ends. If it fails it
// rolls tx back, so that no mistake of the caller's can commit it.
func Hold[F ~Fence](ctx context.Context, t *Table, tx Tx, fences []F) (err error) {
	defer func() {
		if err != nil {
			_ = tx.Rollback(ctx)
		}
	}()
	if len(fences) == 0 || slices.Contains(fences, F{}) {
		return guarding.ErrNoFence
	}
	byName := func(a, b F) int { return strings.Compare(Fence(a).name, Fence(b).name) }
	for _, fence := range slices.SortedFunc(slices.Values(fences), byName) {
		if err := t.hold(ctx, tx, Fence(fence)); err != nil {
			return err
		}
	}
	return nil
}

func (t *Table) hold(ctx context.Context, tx Tx, fence Fence) error {
	for _, query := range t.sql.hold {
		stamp, err := scanStamp(tx.QueryRow(ctx, query, t.dialect.nameArgument(fence.name)))
		if err != nil {
			return t.explain(ctx, tx, fence, err)
		}
		if err := stamp.Admits(fence.name, fence.token); err != nil {
			return err
		}
	}
	return nil
}

// explain rolls tx back, and reads the stamp to tell a stale token from another failure. Under
// snapshot isolation, a later stamp shows inside tx only as a failure to serialize.
func (t *Table) explain(ctx context.Context, tx Tx, fence Fence, failure error) error {
	_ = tx.Rollback(ctx)
	if stamp, err := t.read(ctx, fence.name); err == nil {
		if err := stamp.Admits(fence.name, fence.token); err != nil {
			return err
		}
	}
	return fmt.Errorf("dibs: checking the stamp on %q: %w", fence.name, failure)
}

func (t *Table) exec(ctx context.Context, statement string, args ...any) error {
	return guarding.Retry(ctx, guarding.DefaultAttempts, IsContention, func() error { return t.db.Exec(ctx, statement, args...) })
}

func (t *Table) read(ctx context.Context, name string) (stamp guarding.Stamp, err error) {
	err = guarding.Retry(ctx, guarding.DefaultAttempts, IsContention, func() error {
		stamp, err = scanStamp(t.db.QueryRow(ctx, t.sql.read, t.dialect.nameArgument(name)))
		return err
	})
	return stamp, err
}

func scanStamp(row Row) (stamp guarding.Stamp, err error) {
	err = row.Scan(&stamp.Format, &stamp.Token)
	if errors.Is(err, sql.ErrNoRows) {
		err = nil
	}
	return stamp, err
}
