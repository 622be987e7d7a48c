package sqlguard

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dibs/dibs/guard/internal/guarding"
	"github.com/dibs/dibs/guard/internal/sqlfence"
	"github.com/dibs/dibs/internal/driver"
)

var errChanged = errors.New("the row's version had changed")

// Table describes a table with a version column, for updates without a lock.
// Names are quoted, so write them in the case that the database has them in.
type Table struct {
	Dialect Dialect // of the database that has the table
	Name    string  // may begin with a schema and a dot
	Key     string  // the column that identifies a row
	Version string  // an integer column, NOT NULL, that every writer of a row adds 1 to

	// Attempts is how often Update tries before it returns [ErrConflict]; 0 means 20.
	// The random pause between attempts grows from 1 ms to 100 ms.
	Attempts int
}

// Columns maps the names of columns to pointers, of any type that [sql.Row.Scan]
// can fill and a query can take.
type Columns map[string]any

// Update reads the columns of the row with this key, calls change to alter the
// variables, and writes them back if the row's version is still the same. If it is
// not, or the database reports a deadlock, Update starts over.
//
// What change does through tx is committed or undone along with the row. It must
// have no other effects, and must not end tx. If it returns an error, nothing is
// written and Update returns it. A missing row gives [sql.ErrNoRows].
func (t Table) Update(ctx context.Context, db *sql.DB, key any, columns Columns, change func(tx *sql.Tx) error) error {
	names := slices.Sorted(maps.Keys(columns))
	if err := t.check(db, names); err != nil {
		return err
	}
	u := update{db: db, table: t, key: key, change: change}
	u.read, u.write = t.statements(names)
	for _, name := range names {
		u.values = append(u.values, columns[name])
	}
	isConflict := func(err error) bool {
		// ErrConflict comes from an Update inside change, which has used up its own attempts.
		return !errors.Is(err, ErrConflict) && (errors.Is(err, errChanged) || sqlfence.IsContention(err))
	}
	return guarding.Retry(ctx, cmp.Or(t.Attempts, guarding.DefaultAttempts), isConflict, func() error { return u.try(ctx) })
}

func (t Table) check(db *sql.DB, columns []string) error {
	if slices.ContainsFunc(columns, func(name string) bool { return strings.EqualFold(name, t.Version) }) {
		return driver.Invalidf("the version column %q is Update's to write: leave it out of the columns", t.Version)
	}
	return errors.Join(
		checkTarget(db, t.Dialect, t.Name),
		sqlfence.CheckIdentifiers("key column's name", t.Key),
		sqlfence.CheckIdentifiers("version column's name", t.Version),
		sqlfence.CheckIdentifiers("column's name", columns...),
	)
}

// statements returns SQL whose columns and parameters end with the version.
func (t Table) statements(columns []string) (read, write string) {
	d := sqlfence.Dialect(t.Dialect)
	table, key, version := d.QuoteTable(t.Name), d.Quote(t.Key), d.Quote(t.Version)
	var selected, assigned strings.Builder
	for i, name := range columns {
		fmt.Fprintf(&selected, "%s, ", d.Quote(name))
		fmt.Fprintf(&assigned, "%s = %s, ", d.Quote(name), d.Parameter(i+1))
	}
	read = fmt.Sprintf("SELECT %s%s FROM %s WHERE %s = %s", &selected, version, table, key, d.Parameter(1))
	if t.Dialect == MySQL {
		// At READ UNCOMMITTED a plain read can see a version that is rolled back and then reused.
		read += " LOCK IN SHARE MODE"
	}
	// The version always changes, so MySQL counts the row even if nothing else does.
	write = fmt.Sprintf("UPDATE %s SET %s%[3]s = %[3]s + 1 WHERE %s = %s AND %[3]s = %[6]s",
		table, &assigned, version, key, d.Parameter(len(columns)+1), d.Parameter(len(columns)+2))
	return read, write
}

type update struct {
	db          *sql.DB
	table       Table
	read, write string
	key         any
	values      []any // pointers
	change      func(*sql.Tx) error
}

func (u update) try(ctx context.Context) error {
	// The row is read before the transaction, in which MySQL would lock it at SERIALIZABLE.
	version, err := u.load(ctx)
	if err != nil {
		return fmt.Errorf("dibs: reading a row of %q: %w", u.table.Name, err)
	}
	tx, err := u.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := u.change(tx); err != nil {
		return err
	}
	result, err := u.store(ctx, tx, version)
	if err != nil {
		return fmt.Errorf("dibs: writing a row of %q: %w", u.table.Name, err)
	}
	switch n, err := result.RowsAffected(); {
	case err != nil:
		return err
	case n == 0:
		return errChanged
	case n > 1:
		return u.ambiguous()
	}
	return tx.Commit()
}

func (u update) store(ctx context.Context, tx *sql.Tx, version int64) (sql.Result, error) {
	args := append(slices.Clip(u.values), u.key, version)
	if !u.table.Dialect.mustPrepare(args...) {
		return tx.ExecContext(ctx, u.write, args...)
	}
	statement, err := tx.PrepareContext(ctx, u.write)
	if err != nil {
		return nil, err
	}
	defer statement.Close()
	return statement.ExecContext(ctx, args...)
}

func (u update) selectRow(ctx context.Context) (*sql.Rows, error) {
	if !u.table.Dialect.mustPrepare(u.key) {
		return u.db.QueryContext(ctx, u.read, u.key)
	}
	statement, err := u.db.PrepareContext(ctx, u.read)
	if err != nil {
		return nil, err
	}
	defer statement.Close() // it lasts until its rows are closed
	return statement.QueryContext(ctx, u.key)
}

func (u update) load(ctx context.Context) (version int64, _ error) {
	rows, err := u.selectRow(ctx)
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	if !rows.Next() {
		return 0, cmp.Or(rows.Err(), sql.ErrNoRows)
	}
	if err := rows.Scan(append(slices.Clip(u.values), &version)...); err != nil {
		return 0, err
	}
	if rows.Next() {
		return 0, u.ambiguous()
	}
	return version, rows.Err()
}

func (u update) ambiguous() error {
	return driver.Invalidf("several rows have that key: the column %q must be unique", u.table.Key)
}
