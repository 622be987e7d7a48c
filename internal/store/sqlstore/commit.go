package sqlstore

import (
	"context"
	"database/sql"
	"time"
)

// transact runs work in a transaction. It does without sql.Tx, which cannot
// begin one the way that each dialect needs.
func (s *Store) transact(ctx context.Context, db Session, work func(Session) error) error {
	return db.On(ctx, func(conn *sql.Conn) error {
		return s.serialize(ctx, s.writer, func() error {
			begun, err := s.beginAndCommit(ctx, conn, work)
			if !s.cleanUp(ctx, conn, begun, err) {
				Discard(conn)
			}
			return err
		})
	})
}

func (s *Store) beginAndCommit(ctx context.Context, conn *sql.Conn, work func(Session) error) (begun bool, err error) {
	for _, statement := range s.dialect.Begin {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			return false, err
		}
	}
	if err := work(s.pool.With(conn)); err != nil {
		return true, err
	}
	_, err = conn.ExecContext(ctx, "COMMIT"+s.dialect.End)
	return true, err
}

// cleanUp undoes what a transaction with this outcome left on conn, and reports whether
// conn is fit to return to its pool.
func (s *Store) cleanUp(ctx context.Context, conn *sql.Conn, begun bool, outcome error) bool {
	if outcome != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		// SQLite refuses to roll back a transaction that never began, which does no harm.
		if _, err := conn.ExecContext(ctx, "ROLLBACK"+s.dialect.End); err != nil && (begun || ctx.Err() != nil) {
			return false
		}
	}
	if s.dialect.Reset != "" {
		if _, err := conn.ExecContext(ctx, s.dialect.Reset); err != nil {
			return false
		}
	}
	return s.fault(outcome) != ReadOnly // after a failover, a new connection may reach the primary
}
