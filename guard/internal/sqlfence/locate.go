package sqlfence

import (
	"context"
	"database/sql"
	"strings"

	"github.com/dibs/dibs/internal/store/searchpath"
)

// locate returns the table's quoted name with its schema. Otherwise a SET search_path or a USE
// on one of the pool's connections would lead to another table, with other stamps.
func (d Dialect) locate(ctx context.Context, db DB, table string, configured searchpath.Configured) (quoted string, err error) {
	var schema sql.NullString
	switch {
	case strings.Contains(table, "."):
	case d == MySQL:
		err = db.QueryRow(ctx, "SELECT DATABASE()").Scan(&schema)
	case d == PostgreSQL:
		query := "SELECT " + searchpath.Columns + ", coalesce(found, ''), coalesce(found, current_schema()::text) FROM " +
			"(SELECT (SELECT nspname::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = to_regclass($1)) AS found " +
			"WHERE " + searchpath.Under("$2") + ") AS seen"
		_, err = searchpath.Choose(ctx, table, func(ctx context.Context, path sql.NullString) (view searchpath.View, err error) {
			err = db.QueryRow(ctx, query, d.Quote(table), path).Scan(&view.Path, &view.Default, &view.Found, &schema)
			return view, err
		}, configured)
	}
	if !schema.Valid {
		return d.QuoteTable(table), err
	}
	return d.Quote(schema.String) + "." + d.Quote(table), err
}
