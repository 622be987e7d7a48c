package sqlstore

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"
)

// Statement is a query whose rows are each scanned into Dest and then visited. An argument that
// is a []string stands for the whole list in "IN (?)", and is not empty.
type Statement struct {
	Query      string
	Args, Dest []any
	Visit      func() // nil if the statement returns no rows
}

// Session runs a dialect's statements on a pool or on one connection.
type Session struct {
	dialect *Dialect
	conn    *sql.Conn
	pool    *connections // used if conn is nil
	queue   *[]Statement // in a transaction: see Queue

	oneByOne bool // see forValues
}

// On runs work on the session's connection, or on one from its pool.
func (s Session) On(ctx context.Context, work func(*sql.Conn) error) error {
	if s.conn == nil {
		return s.pool.use(ctx, work)
	}
	return work(s.conn)
}

// With returns a session on one connection.
func (s Session) With(conn *sql.Conn) Session {
	return Session{dialect: s.dialect, conn: conn, oneByOne: s.oneByOne}
}

// forValues returns a session for a transaction that writes a record's value. A write that has to be
// prepared cannot be part of a script, so a proxy has to see the transaction begin.
func (s Session) forValues() Session {
	s.oneByOne = s.dialect.Prepare
	return s
}

// Expand puts the tables' names into a query.
func (s Session) Expand(query string) string { return s.dialect.Tables.Expand(query) }

// InTransaction reports whether the session is that of a Transact.
func (s Session) InTransaction() bool { return s.queue != nil }

// Queue has statements of a transaction go ahead of its next Send, or with its commit.
func (s Session) Queue(statements ...Statement) { *s.queue = append(*s.queue, statements...) }

// Send runs statements in order until one fails, in one round trip if the dialect can.
func (s Session) Send(ctx context.Context, statements ...Statement) error {
	if s.queue != nil {
		statements, *s.queue = append(*s.queue, statements...), nil
	}
	return s.On(ctx, func(conn *sql.Conn) (err error) {
		db := s.With(conn)
		if s.dialect.Pipeline != nil && !s.oneByOne && len(statements) > 0 {
			db.queue = s.queue
			if sent, err := s.dialect.Pipeline(ctx, db, statements); sent {
				return err
			}
		}
		for _, next := range statements {
			if next.Visit != nil {
				err = db.query(ctx, conn, next)
			} else {
				_, err = db.Result(ctx, next.Query, next.Args...)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (s Session) query(ctx context.Context, conn *sql.Conn, statement Statement) error {
	query, args := s.dialect.Bind(s.Expand(statement.Query), statement.Args)
	rows, err := conn.QueryContext(ctx, query, args...) //nolint:rowserrcheck // Scan does
	if err != nil {
		return err
	}
	defer rows.Close()
	return statement.Scan(rows)
}

// Rows is the result of a query, from any SQL driver.
type Rows interface {
	Next() bool
	Scan(dest ...any) error
	Err() error
}

// Scan visits the rows of the statement's result.
func (s Statement) Scan(rows Rows) error {
	for rows.Next() {
		if len(s.Dest) > 0 {
			if err := rows.Scan(s.Dest...); err != nil {
				return err
			}
		}
		s.Visit()
	}
	return rows.Err()
}

// Exec runs a statement and returns how many rows it affected.
func (s Session) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	result, err := s.Result(ctx, query, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// Result runs a statement and returns all that the driver says of it.
func (s Session) Result(ctx context.Context, query string, args ...any) (result sql.Result, err error) {
	if s.queue != nil {
		if err := s.Send(ctx); err != nil {
			return nil, err
		}
	}
	query, args = s.dialect.Bind(s.Expand(query), args)
	err = s.On(ctx, func(conn *sql.Conn) (err error) {
		if !s.dialect.Prepare || len(args) == 0 {
			result, err = conn.ExecContext(ctx, query, args...)
			return err
		}
		statement, err := conn.PrepareContext(ctx, query)
		if err != nil {
			return err
		}
		defer statement.Close()
		result, err = statement.ExecContext(ctx, args...)
		return err
	})
	return result, err
}

// Each runs a query, and for each row scans it into dest, if any, and calls visit.
func (s Session) Each(ctx context.Context, query string, args, dest []any, visit func()) error {
	return s.Send(ctx, Statement{query, args, dest, visit})
}

// Read is Each for a SELECT that a decision rests on, which a replica must not answer.
func (s Session) Read(ctx context.Context, query string, args, dest []any, visit func()) error {
	return s.Send(ctx, s.onPrimary(Statement{query, args, dest, visit}))
}

func (s Session) onPrimary(read Statement) Statement {
	if s.dialect.OnPrimary != nil {
		read.Query = s.dialect.OnPrimary(read.Query, len(read.Dest))
	}
	return read
}

// column is Read for one column of text.
func (s Session) column(ctx context.Context, query string, args ...any) (texts []string, err error) {
	var text string
	err = s.Read(ctx, query, args, []any{&text}, func() { texts = append(texts, text) })
	return texts, err
}

// Get runs a query for at most one row. Without one it leaves dest alone.
func (s Session) Get(ctx context.Context, query string, args []any, dest ...any) error {
	return s.Each(ctx, query, args, dest, func() {})
}

// Repeat makes a list of n items, where n is positive.
func Repeat(item string, n int) string { return item + strings.Repeat(", "+item, n-1) }

func (d *Dialect) timeArg(t time.Time) string { return t.UTC().Format(d.TimeLayout) }

func (d *Dialect) timeColumn(column string) string { return fmt.Sprintf(d.ReadTime, column) }

// timeDest scans a timeColumn.
type timeDest struct{ *time.Time }

func (t timeDest) Scan(value any) (err error) {
	switch value := value.(type) {
	case int64:
		*t.Time = time.UnixMicro(value)
	case string:
		*t.Time, err = time.Parse(time.DateTime, value)
	case []byte:
		*t.Time, err = time.Parse(time.DateTime, string(value))
	default:
		err = fmt.Errorf("a %T is not a time", value)
	}
	return err
}
