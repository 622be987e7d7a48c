package sqlstore

import (
	"context"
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
	if s.lacksTables(err) || s.dialect.fault(err) == Denied { // MySQL denies access to a table that is not there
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
	switch s.dialect.fault(err) {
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
	unexplained := err != nil && s.dialect.fault(err) == OtherFault && !errors.Is(err, errPoolFull)
	if !unexplained || !errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return err
	}
	if s.conns.owned { // the idle connections may be dead too, and each would cost a call its timeout
		s.conns.DB.SetMaxIdleConns(0)
		s.conns.DB.SetMaxIdleConns(MaxConnections)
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

func (d *Dialect) fault(err error) Fault {
	switch {
	case err == nil:
		return OtherFault
	case errors.Is(err, errReadOnly):
		return ReadOnly
	}
	return d.Classify(err)
}
