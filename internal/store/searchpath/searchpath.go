// Package searchpath decides which PostgreSQL search_path counts for a table without a schema.
//
// A connection's path may be left over from the application's SET on a shared pool, or
// from another client of a transaction pooler. Following it would lead clients to
// different tables. So a caller finds the schema once, and names it in every statement.
package searchpath

import (
	"context"
	"database/sql"

	"github.com/dibs/dibs/internal/driver"
)

// Columns selects a View's Path and Default.
const Columns = "current_setting('search_path'), (SELECT reset_val FROM pg_settings WHERE name = 'search_path')"

// Under is a condition that puts its statement under the path in parameter, unless that is NULL.
func Under(parameter string) string {
	return "(SELECT set_config('search_path', coalesce(" + parameter + "::text, current_setting('search_path')), true)) IS NOT NULL"
}

// View is what a connection sees under one path.
type View struct {
	Path    string
	Default string // the path from its URL, its role or its database, before any SET
	Found   string // the schema in which the path finds the table, if any
}

// Look returns the View under a path, or under the connection's own if it is NULL.
type Look func(ctx context.Context, path sql.NullString) (View, error)

// Configured returns the path that the caller's own set-up gives each new connection, if
// that can be known. It is asked only if a connection's path, present, is not the default.
type Configured func(ctx context.Context, present string) (sql.NullString, error)

// Choose returns the View under the path that counts, which is the last that it looks under.
func Choose(ctx context.Context, table string, look Look, configured Configured) (View, error) {
	present, err := look(ctx, sql.NullString{})
	if err != nil || present.Path == present.Default {
		return present, err
	}
	if configured != nil {
		path, err := configured(ctx, present.Path)
		if err != nil {
			return View{}, err
		}
		if path.Valid {
			return look(ctx, path)
		}
	}
	byDefault, err := look(ctx, sql.NullString{String: present.Default, Valid: true})
	if err == nil && present.Found != "" && present.Found != byDefault.Found {
		// The SET may be meant for every connection, and other clients may use that table.
		err = driver.Unsupportedf("a SET has changed this connection's search_path, which now leads to the table %s in the schema %q, "+
			"and clients that use different tables do not exclude each other: give the table with the schema that you mean, "+
			"as in WithTable(\"%s.%[1]s\") or a URL's table=%[3]s.%[1]s", table, present.Found, present.Found)
	}
	return byDefault, err
}
