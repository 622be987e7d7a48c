package pglock

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"io"

	"github.com/dibs/dibs/internal/store/sqlstore"
)

// bounded is a connector that wraps the connections of another pool, whose driver may not return
// when a context ends. lib/pq only asks the server to cancel, and so waits for a silent server for
// ever. Such a call is left running, and its connection is closed when it ends.
type bounded struct{ db *sql.DB }

func (b bounded) Driver() sqldriver.Driver { return b.db.Driver() }

func (b bounded) Connect(ctx context.Context) (sqldriver.Conn, error) {
	c := &boundedConn{}
	if err := c.run(ctx, func() (err error) {
		c.conn, err = b.db.Conn(ctx)
		return err
	}); err != nil {
		return nil, err
	}
	return c, nil
}

type boundedConn struct {
	conn       *sql.Conn
	leftBehind bool // conn is no longer ours to touch
	clean      bool // the store has given it back, rather than discarded it
}

// run returns when call does or ctx ends. After an error, what call wrote must not be read.
func (c *boundedConn) run(ctx context.Context, call func() error) error {
	if c.leftBehind {
		return sqldriver.ErrBadConn
	}
	done, gone := make(chan error), make(chan struct{})
	go func() {
		select {
		case done <- call():
		case <-gone:
			c.giveBack(false)
		}
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		c.leftBehind = true
		close(gone)
		return ctx.Err()
	}
}

func (c *boundedConn) giveBack(clean bool) {
	switch {
	case c.conn == nil:
	case clean:
		_ = c.conn.Close()
	default: // it may be in a transaction
		sqlstore.Discard(c.conn)
	}
}

// IsValid is asked only of a connection that was not discarded.
func (c *boundedConn) IsValid() bool {
	c.clean = true
	return !c.leftBehind
}

func (c *boundedConn) Close() error {
	if !c.leftBehind {
		c.giveBack(c.clean)
	}
	return nil
}

func (c *boundedConn) ExecContext(ctx context.Context, query string, args []sqldriver.NamedValue) (sqldriver.Result, error) {
	var result sql.Result
	if err := c.run(ctx, func() (err error) {
		result, err = c.conn.ExecContext(ctx, query, values(args)...)
		return err
	}); err != nil {
		return nil, err
	}
	return result, nil
}

func (c *boundedConn) QueryContext(ctx context.Context, query string, args []sqldriver.NamedValue) (sqldriver.Rows, error) {
	read := &readRows{}
	if err := c.run(ctx, func() error {
		rows, err := c.conn.QueryContext(ctx, query, values(args)...)
		if err != nil {
			return err
		}
		defer rows.Close()
		return read.fill(rows)
	}); err != nil {
		return nil, err
	}
	return read, nil
}

func (*boundedConn) Prepare(string) (sqldriver.Stmt, error) { return nil, errors.ErrUnsupported }
func (*boundedConn) Begin() (sqldriver.Tx, error)           { return nil, errors.ErrUnsupported }

func values(args []sqldriver.NamedValue) []any {
	values := make([]any, len(args))
	for i, arg := range args {
		values[i] = arg.Value
	}
	return values
}

// readRows is a whole result, in memory.
type readRows struct {
	columns []string
	rows    [][]any
}

func (r *readRows) fill(rows *sql.Rows) (err error) {
	if r.columns, err = rows.Columns(); err != nil {
		return err
	}
	for rows.Next() {
		row, dest := make([]any, len(r.columns)), make([]any, len(r.columns))
		for i := range row {
			dest[i] = &row[i]
		}
		if err := rows.Scan(dest...); err != nil {
			return err
		}
		r.rows = append(r.rows, row)
	}
	return rows.Err()
}

func (r *readRows) Columns() []string { return r.columns }
func (r *readRows) Close() error      { return nil }

func (r *readRows) Next(dest []sqldriver.Value) error {
	if len(r.rows) == 0 {
		return io.EOF
	}
	for i, value := range r.rows[0] {
		dest[i] = value
	}
	r.rows = r.rows[1:]
	return nil
}
