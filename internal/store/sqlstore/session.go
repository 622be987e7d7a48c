package sqlstore

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"time"
)

// maxRows keeps a statement well below every database's limit on parameters.
const maxRows = 500

// Session runs a dialect's statements on a pool or on one connection.
type Session struct {
	dialect *Dialect
	conn    *sql.Conn
	pool    *connections // used if conn is nil
}

// On runs work on the session's connection, or on one from its pool.
func (s Session) On(ctx context.Context, work func(*sql.Conn) error) error {
	if s.conn == nil {
		return s.pool.use(ctx, work)
	}
	return work(s.conn)
}

// With returns a session on one connection.
func (s Session) With(conn *sql.Conn) Session { return Session{dialect: s.dialect, conn: conn} }

// Expand puts the tables' names into a query.
func (s Session) Expand(query string) string { return s.dialect.Tables.Expand(query) }

func (s Session) bind(query string, args []any) (string, []any) {
	query = s.Expand(query)
	if s.dialect.Bind == nil {
		return query, args
	}
	return s.dialect.Bind(query, args)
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
	query, args = s.bind(query, args)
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
	query, args = s.bind(query, args)
	return s.On(ctx, func(conn *sql.Conn) error {
		rows, err := conn.QueryContext(ctx, query, args...)
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			if len(dest) > 0 {
				if err := rows.Scan(dest...); err != nil {
					return err
				}
			}
			visit()
		}
		return rows.Err()
	})
}

// Read is Each for a SELECT that a decision rests on, which a replica must not answer.
func (s Session) Read(ctx context.Context, query string, args, dest []any, visit func()) error {
	if s.dialect.OnPrimary != nil {
		query = s.dialect.OnPrimary(query, len(dest))
	}
	return s.Each(ctx, query, args, dest, visit)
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

// table describes the columns that an upsert gives. The first is the key.
type table struct {
	name    string
	columns []string
}

// upsert writes rows, given as one list of values. Of a row that exists, it
// changes only the columns in overwrite.
func (s Session) upsert(ctx context.Context, t table, overwrite []string, values []any) error {
	width := len(t.columns)
	for chunk := range slices.Chunk(values, maxRows*width) {
		query := "INSERT INTO " + t.name + " (" + strings.Join(t.columns, ", ") + ") VALUES " +
			Repeat(Params(width), len(chunk)/width) + s.dialect.OnConflict(t.columns[0], overwrite)
		if _, err := s.Exec(ctx, query, chunk...); err != nil {
			return err
		}
	}
	return nil
}

// byKey names a table and picks n rows by their keys.
func (s Session) byKey(t table, n int) string {
	if s.dialect.ByKey != nil {
		return s.dialect.ByKey(t.name, t.columns[0], n)
	}
	return t.name + " WHERE " + t.columns[0] + " IN " + Params(n)
}

// delete deletes the rows whose key is among keys. also is empty, or AND and a further condition.
func (s Session) delete(ctx context.Context, t table, keys []string, also string, args ...any) error {
	target := ""
	if s.dialect.ByKey != nil {
		target = t.name
	}
	for chunk := range slices.Chunk(keys, maxRows) {
		if _, err := s.Exec(ctx, "DELETE "+target+" FROM "+s.byKey(t, len(chunk))+also, append(Args(chunk), args...)...); err != nil {
			return err
		}
	}
	return nil
}

// Repeat makes a list of n items, where n is positive.
func Repeat(item string, n int) string { return item + strings.Repeat(", "+item, n-1) }

// Params makes a list of n parameters in parentheses.
func Params(n int) string { return "(" + Repeat("?", n) + ")" }

// Args joins lists of text into a list of parameters.
func Args(lists ...[]string) (args []any) {
	for _, list := range lists {
		args = slices.Grow(args, len(list))
		for _, text := range list {
			args = append(args, text)
		}
	}
	return args
}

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
