package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

// SQLite has no queue for its write lock: whoever pauses for long starves, and a crowd
// that does not pause leaves the writer no processor. So only holders hurry.
const (
	maxRetryPause   = 4 * time.Millisecond
	maxBackoffPause = 128 * time.Millisecond
)

// patientKey marks the context of calls for claims that do not hold their locks.
type patientKey struct{}

var errClosed = errors.New("the store is closed")

// call gives work the tables and CallTimeout, and repeats it after contention.
func (s *Store) call(ctx context.Context, work func(context.Context) error) error {
	s.conns.beginCall()
	defer s.conns.endCall()
	return s.withTables(ctx, work)
}

func (s *Store) withTables(ctx context.Context, work func(context.Context) error) error {
	if s.open.Err() != nil {
		return errClosed
	}
	checked := func(ctx context.Context) error {
		if err := s.checkTables(ctx); err != nil {
			return err
		}
		return work(ctx)
	}
	err := s.within(ctx, driver.CallTimeout, checked)
	if s.lacksTables(err) {
		s.ready.Store(false)
		if err = s.within(ctx, createTimeout, s.createTables); err == nil {
			err = s.within(ctx, driver.CallTimeout, checked)
		}
	}
	return s.explain(err)
}

// explain adds the cure to an error that has one.
func (s *Store) explain(err error) error {
	switch s.fault(err) {
	case ReadOnly:
		return fmt.Errorf("the database is read-only, as a standby or replica is, and locks need one that takes writes: %w", err)
	case NoColumn:
		return driver.Invalidf("the table %s, or a companion, exists and was not made by dibs: choose another table name (%w)", s.dialect.Tables.Name, err)
	case Denied:
		return fmt.Errorf("this user may neither use nor create the table %s and its companions: "+
			"have an administrator run the schema that the backend's Schema function and docs/backends publish, "+
			"and grant SELECT, INSERT, UPDATE and DELETE: %w", s.dialect.Tables.Name, err)
	}
	return err
}

func (s *Store) within(ctx context.Context, timeout time.Duration, work func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := Retry(ctx, s.dialect.Classify, func() error { return work(ctx) })
	if err == nil || s.fault(err) != OtherFault || errors.Is(err, errPoolFull) || !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return err
	}
	if s.ownsPool { // the idle connections may be just as dead, and each would cost a timeout
		s.db.SetMaxIdleConns(0)
		s.db.SetMaxIdleConns(MaxConnections)
	}
	return fmt.Errorf("the database did not answer in time: %w", err)
}

// Retry repeats try for as long as it meets Contention or is Blocked, and ctx lasts.
func Retry(ctx context.Context, classify func(error) Fault, try func() error) error {
	var contention error
	longest := maxRetryPause
	if ctx.Value(patientKey{}) != nil {
		longest = maxBackoffPause
	}
	for pause := maxRetryPause / 16; ; pause = min(2*pause, longest) {
		switch err := try(); {
		case err == nil:
			return nil
		case contention != nil && ctx.Err() != nil:
			return fmt.Errorf("another process keeps the database locked: %w", contention)
		case classify(err) != Contention && classify(err) != Blocked:
			return err
		default:
			contention = err
		}
		background.Sleep(ctx, rand.N(pause))
	}
}

func (s *Store) fault(err error) Fault {
	switch {
	case err == nil:
		return OtherFault
	case errors.Is(err, errReadOnly):
		return ReadOnly
	}
	return s.dialect.Classify(err)
}

// transact runs work in a transaction. It does without sql.Tx, which cannot
// begin one the way that each dialect needs.
func (s *Store) transact(ctx context.Context, work func(Session) error) error {
	return s.transactOn(ctx, s.pool, work)
}

func (s *Store) transactOn(ctx context.Context, db Session, work func(Session) error) error {
	return db.On(ctx, func(conn *sql.Conn) error {
		return s.asWriter(ctx, func() error {
			err := s.beginAndCommit(ctx, conn, work)
			if !s.cleanUp(ctx, conn, err) {
				Discard(conn)
			}
			return err
		})
	})
}

// asWriter keeps the client's own writes from competing for a database's only lock.
func (s *Store) asWriter(ctx context.Context, write func() error) error {
	if s.dialect.Lock == nil {
		if err := s.writer.enter(ctx); err != nil {
			return err
		}
		defer s.writer.leave()
	}
	return write()
}

func (s *Store) beginAndCommit(ctx context.Context, conn *sql.Conn, work func(Session) error) error {
	for _, statement := range s.dialect.Begin {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			return notBegun{err}
		}
	}
	if err := work(Session{dialect: s.dialect, conn: conn}); err != nil {
		return err
	}
	_, err := conn.ExecContext(ctx, "COMMIT"+s.dialect.End)
	return err
}

type notBegun struct{ error }

func (e notBegun) Unwrap() error { return e.error }

// cleanUp reports whether conn is fit to return to its pool after this outcome.
func (s *Store) cleanUp(ctx context.Context, conn *sql.Conn, outcome error) bool {
	if outcome != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		if _, err := conn.ExecContext(ctx, "ROLLBACK"+s.dialect.End); err != nil && (ctx.Err() != nil || !errors.As(outcome, &notBegun{})) {
			return false
		}
	}
	if s.dialect.Reset != "" {
		if _, err := conn.ExecContext(ctx, s.dialect.Reset); err != nil {
			return false
		}
	}
	return s.fault(outcome) != ReadOnly // after a failover, a new one may reach the primary
}

// gate is a semaphore whose wait ends with a context.
type gate chan struct{}

func (g gate) enter(ctx context.Context) error {
	select {
	case g <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (g gate) leave() { <-g }
