package sqlstore

import (
	"context"
	"database/sql"
	"time"
)

// Transact runs work in a transaction, and then the statements in after. It does without sql.Tx,
// which can neither begin one the way that each dialect needs, nor send the beginning and the
// commit together with other statements.
func (s Session) Transact(ctx context.Context, work func(tx Session) error, after ...Statement) error {
	return s.On(ctx, func(conn *sql.Conn) error {
		tx := s.With(conn)
		tx.queue = new([]Statement)
		tx.queueEach(s.dialect.Begin)
		err := work(tx)
		if err == nil {
			tx.queueEach(s.dialect.Commit)
			err = tx.Send(ctx, after...)
		}
		if err != nil && !s.With(conn).rollBack(ctx, err) {
			Discard(conn)
		}
		return err
	})
}

// Script is a transaction of statements that do not wait for the client.
func (s Session) Script(ctx context.Context, statements []Statement, after ...Statement) error {
	return s.Transact(ctx, func(tx Session) error {
		tx.Queue(statements...)
		return nil
	}, after...)
}

func (s Session) queueEach(queries []string) {
	for _, query := range queries {
		s.Queue(Statement{Query: query})
	}
}

// rollBack undoes a transaction that failed, and reports whether the connection is fit to return
// to its pool.
func (s Session) rollBack(ctx context.Context, failure error) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	fault := s.dialect.fault(failure)
	for _, query := range s.dialect.Rollback {
		// SQLite refuses to roll back a transaction that could not begin, which does no harm.
		neverBegan := s.dialect.singleWriter() && fault == Contention
		if _, err := s.Exec(ctx, query); err != nil && (!neverBegan || ctx.Err() != nil) {
			return false
		}
	}
	return fault != ReadOnly // after a failover, a new connection may reach the primary
}

// transact is Transact for a client whose writes may have to take turns.
func (s *Store) transact(ctx context.Context, db Session, work func(tx Session) error) error {
	return db.On(ctx, func(conn *sql.Conn) error {
		return s.serialize(ctx, s.writer, func() error { return db.With(conn).Transact(ctx, work) })
	})
}
