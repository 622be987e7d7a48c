// Package pgxpath is package searchpath's part that needs pgx.
package pgxpath

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/dibs/dibs/internal/store/searchpath"
)

// OfHooks learns what path a pool's hooks set, from a connection that nobody else has used.
// Behind a pooler there is no such connection.
func OfHooks(pool *pgxpool.Pool) searchpath.Configured {
	return func(ctx context.Context, _ string) (path sql.NullString, err error) {
		config := pool.Config()
		config.MinConns, config.MinIdleConns = 0, 0
		fresh, err := pgxpool.NewWithConfig(ctx, config)
		if err != nil {
			return path, err
		}
		defer fresh.Close()
		err = fresh.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
			var pid uint32
			err := conn.QueryRow(ctx, "SELECT current_setting('search_path'), pg_backend_pid()", pgx.QueryExecModeExec).Scan(&path.String, &pid)
			path.Valid = pid == conn.Conn().PgConn().PID()
			return err
		})
		return path, err
	}
}
