package sqlitelock

import (
	"context"
	"database/sql"
	_ "embed"
	"strings"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/sqlstore"
)

//go:embed schema.sql
var schema string

func newDialect(table string) (*sqlstore.Dialect, error) {
	tables, err := sqlstore.TablesFor(table, `"`)
	if strings.Contains(tables.Name, ".") {
		return nil, driver.Invalidf("the table name %q has a dot, and locks have to be in the main database", tables.Name)
	}
	return &sqlstore.Dialect{
		Tables:     tables,
		Schema:     schema,
		Now:        "strftime('%Y-%m-%d %H:%M:%f000', 'now')",
		ReadTime:   "%s",
		TimeLayout: sqlstore.ZonelessTime,
		Writable:   "true",
		Begin:      []string{"BEGIN IMMEDIATE"},
		Commit:     []string{"COMMIT"},
		Rollback:   []string{"ROLLBACK"},
		Bind:       bind,
		Rows:       sqlstore.Values,
		OnConflict: sqlstore.OnConflict,
		Classify:   classify,
		Diagnose:   diagnose,
		Heartbeat:  heartbeat,
	}, err
}

// bind gives each item of a list a parameter of its own.
func bind(query string, args []any) (_ string, items []any) {
	var bound strings.Builder
	for _, arg := range args {
		before, after, _ := strings.Cut(query, "?")
		list, isList := arg.([]string)
		if !isList {
			items = append(items, arg)
		}
		for _, item := range list {
			items = append(items, item)
		}
		bound.WriteString(before)
		bound.WriteString(sqlstore.Repeat("?", max(len(list), 1)))
		query = after
	}
	return bound.String() + query, items
}

// heartbeat does not wait for the disk, if the connection is the backend's own and has a
// write-ahead log. Each heartbeat then keeps the write lock only for a moment.
func heartbeat(ctx context.Context, db sqlstore.Session, b sqlstore.Heartbeat) (kept int64, err error) {
	err = db.On(ctx, func(c *sql.Conn) error {
		if hasOwnLog(c) {
			defer resetSync(ctx, c)
			if _, err := c.ExecContext(ctx, "PRAGMA synchronous = NORMAL"); err != nil {
				return err
			}
		}
		kept, err = db.With(c).Exec(ctx, "UPDATE {claims} SET "+sqlstore.HeartbeatSet+" WHERE "+sqlstore.HeartbeatWhere, b.Args()...)
		return err
	})
	return kept, err
}

func hasOwnLog(c *sql.Conn) (has bool) {
	_ = c.Raw(func(raw any) error {
		own, ok := raw.(*conn)
		has = ok && len(own.opened) > 1
		return nil
	})
	return has
}

func resetSync(ctx context.Context, c *sql.Conn) {
	if _, err := c.ExecContext(context.WithoutCancel(ctx), "PRAGMA synchronous = FULL"); err != nil {
		sqlstore.Discard(c)
	}
}

// classify goes by SQLite's own messages, which every driver passes on, and
// which alone tell a missing table from other errors.
func classify(err error) sqlstore.Fault {
	switch message := err.Error(); {
	case strings.Contains(message, "database is locked"), strings.Contains(message, "table is locked"):
		return sqlstore.Contention
	case strings.Contains(message, "no such table"):
		return sqlstore.NoTable
	case strings.Contains(message, "no such column"):
		return sqlstore.NoColumn
	}
	return sqlstore.OtherFault
}
