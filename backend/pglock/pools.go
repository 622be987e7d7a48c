package pglock

import (
	"context"
	"database/sql"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/searchpath/pgxpath"
	"github.com/dibs/dibs/internal/store/sqlstore"
)

// maxOutside is enough for a listener, the spares of holders and a diagnosis.
const maxOutside = 6

// newStoreOnPool makes a second, small pool with the same hooks, for the connections that cannot
// come from the application's. It connects only when one is needed.
func newStoreOnPool(pool *pgxpool.Pool, with sqlstore.Settings, client driver.Listener) (*sqlstore.Store, error) {
	config := pool.Config()
	config.MaxConns, config.MinConns, config.MinIdleConns, config.MaxConnIdleTime = maxOutside, 0, 0, sqlstore.MaxIdleTime
	forListening(config.ConnConfig)
	outside, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		return nil, err
	}
	s := &server{outside: stdlib.OpenDBFromPool(outside), isPgx: true, hookPath: pgxpath.OfHooks(pool)}
	s.pool = sqlstore.Pool{DB: stdlib.OpenDBFromPool(pool), Size: int(pool.Stat().MaxConns()), Spare: s.outside.Conn}
	s.pool.Full = func() bool { return pool.Stat().AcquiredConns() >= pool.Stat().MaxConns() }
	s.pool.Close = func() error {
		defer outside.Close()
		return errors.Join(s.pool.DB.Close(), s.outside.Close())
	}
	return s.store(with, client), nil
}

// newStore is for a sql.DB, which does not tell how it connects. So connections outside it copy
// the configuration of one of its own.
func newStore(db *sql.DB, with sqlstore.Settings, client driver.Listener) *sqlstore.Store {
	s := &server{}
	s.outside = stdlib.OpenDB(pgx.ConnConfig{}, stdlib.OptionBeforeConnect(s.copyConfig))
	s.pool = sqlstore.Pool{DB: db, Full: func() bool { return sqlstore.IsFull(db) }, Close: s.outside.Close}
	_, s.isPgx = db.Driver().(*stdlib.Driver)
	if !s.isPgx {
		s.pool.DB, s.pool.Size = sql.OpenDB(bounded{db}), db.Stats().MaxOpenConnections
		s.pool.DB.SetMaxIdleConns(0)
		s.pool.Close = func() error { return errors.Join(s.outside.Close(), s.pool.DB.Close()) }
	}
	s.pool.Spare = func(ctx context.Context) (*sql.Conn, error) { return sqlstore.Overflow(ctx, db, s.pool.DB.Conn) }
	return s.store(with, client)
}

// copyConfig configures a connection outside the pool. Passwords may rotate, so it first looks at
// an idle connection of the pool, if there is one.
func (s *server) copyConfig(ctx context.Context, config *pgx.ConnConfig) error {
	if s.pool.DB.Stats().Idle > 0 {
		if conn, err := s.pool.DB.Conn(ctx); err == nil {
			_ = withPgx(conn, func(own *pgx.Conn) error {
				s.direct.Store(own.Config())
				return nil
			})
			_ = conn.Close()
		}
	}
	*config = *s.direct.Load().Copy()
	forListening(config)
	return nil
}

// forListening has pgx keep notifications, and end a wait for one without sending the server a
// cancellation.
func forListening(config *pgx.ConnConfig) {
	config.OnNotification = nil
	config.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.DeadlineContextWatcherHandler{Conn: conn.Conn()}
	}
}
