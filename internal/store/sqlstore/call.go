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

// MaxRetryPause is where the back-off after contention ends, for all but low-priority calls.
// SQLite has no queue for its write lock, so a holder that paused for long would starve.
const MaxRetryPause = 4 * time.Millisecond

// maxLowPriorityPause is longer, or many waiters would leave SQLite's writer no processor.
const maxLowPriorityPause = 128 * time.Millisecond

// callKind says how a call treats contention and missing tables.
type callKind int

const (
	ordinary    callKind = iota
	lowPriority          // no holder waits for it, so it backs off further from a single writer
	noCreate             // it fails with ErrUnused where other calls make the tables
)

var errClosed = errors.New("the store is closed")

// call is withTables for a call that counts towards opening the whole pool: see connections.
func (s *Store) call(ctx context.Context, kind callKind, work func(context.Context) error) error {
	s.conns.beginCall()
	defer s.conns.endCall()
	return s.withTables(ctx, kind, work)
}

// withTables gives work the tables and CallTimeout, and repeats it after contention.
func (s *Store) withTables(ctx context.Context, kind callKind, work func(context.Context) error) error {
	if s.open.Err() != nil {
		return errClosed
	}
	checked := func(ctx context.Context) error {
		if err := s.checkTables(ctx); err != nil {
			return err
		}
		return work(ctx)
	}
	err := s.within(ctx, kind, driver.CallTimeout, checked)
	if s.lacksTables(err) {
		s.ready.Store(false)
		prepare := s.createTables
		if kind == noCreate {
			prepare = s.findTables
		}
		if err = s.within(ctx, kind, createTimeout, prepare); err == nil {
			err = s.within(ctx, kind, driver.CallTimeout, checked)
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

// within gives work a timeout, and repeats it after contention.
func (s *Store) within(ctx context.Context, kind callKind, timeout time.Duration, work func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	maxPause := MaxRetryPause
	if kind == lowPriority && s.dialect.singleWriter() {
		maxPause = maxLowPriorityPause
	}
	err := Retry(ctx, s.dialect.Classify, maxPause, func() error { return work(ctx) })
	unexplained := err != nil && s.fault(err) == OtherFault && !errors.Is(err, errPoolFull)
	if !unexplained || !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return err
	}
	if s.ownsPool { // the idle connections may be just as dead, and each would cost a timeout
		s.db.SetMaxIdleConns(0)
		s.db.SetMaxIdleConns(MaxConnections)
	}
	return fmt.Errorf("the database did not answer in time: %w", err)
}

// Retry repeats try for as long as it meets Contention or is Blocked, and ctx lasts.
func Retry(ctx context.Context, classify func(error) Fault, maxPause time.Duration, try func() error) error {
	var contention error
	for pause := MaxRetryPause / 16; ; pause = min(2*pause, maxPause) {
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
		return s.serialize(ctx, s.writer, func() error {
			err := s.beginAndCommit(ctx, conn, work)
			if !s.cleanUp(ctx, conn, err) {
				Discard(conn)
			}
			return err
		})
	})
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
