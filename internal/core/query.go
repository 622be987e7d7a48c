package core

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"math/rand/v2"
	"time"

	"github.com/dibs/dibs/internal/core/life"
	"github.com/dibs/dibs/internal/core/line"
	"github.com/dibs/dibs/internal/driver"
)

// query is a call that leaves nothing to undo.
type query struct {
	call
	try  func(context.Context) error
	done chan error
}

func newQuery(try func(context.Context) error) *query {
	q := &query{try: try, done: make(chan error, 1)}
	q.job = q
	return q
}

func (*query) begin(*Engine, life.Time) {}

func (q *query) send(e *Engine) error {
	return e.retry(context.Background(), true, func() error { return q.try(e.open) })
}

func (q *query) end(_ *Engine, _ life.Time, err error) { q.done <- err }

// await runs a query through l. It returns as soon as ctx ends, which a store's
// client library cannot be trusted to do.
func (e *Engine) await(ctx context.Context, l *limiter, try func(context.Context) error) error {
	if ctx.Err() != nil {
		return ContextError(ctx)
	}
	q := newQuery(try)
	q.budget = budget(e.now(), e.deadlineOf(ctx))
	now := e.lock()
	if e.closed {
		e.unlock()
		return ErrClosed
	}
	l.enqueue(&q.call, now)
	e.unlock()

	select {
	case err := <-q.done:
		if err != nil && e.open.Err() != nil {
			return ErrClosed
		}
		return err
	case <-ctx.Done():
	}
	now = e.lock()
	q.abandon(now)
	e.unlock()
	if timedOut(ctx) {
		return timeoutError(line.ErrSilent, ContextError(ctx))
	}
	return ContextError(ctx)
}

// fetch is await for a query with a result.
func fetch[T any](ctx context.Context, e *Engine, l *limiter, try func(context.Context) (T, error)) (none T, _ error) {
	var result T
	if err := e.await(ctx, l, func(ctx context.Context) (err error) {
		result, err = try(ctx)
		return err
	}); err != nil {
		return none, err
	}
	return result, nil
}

// Ping reports whether the store answers. It does not wait behind new work.
func (e *Engine) Ping(ctx context.Context) error { return e.await(ctx, &e.upkeep, e.store.Ping) }

// Inspect returns the claims on name.
func (e *Engine) Inspect(ctx context.Context, name string) (driver.Status, error) {
	return fetch(ctx, e, &e.newWork, func(ctx context.Context) (driver.Status, error) { return e.store.Inspect(ctx, name) })
}

// Break forces a holder out. It waits out a recovery, in which the holder would come back.
func (e *Engine) Break(ctx context.Context, name, id string) (bool, error) {
	for {
		var doubt error // of a try that may have done it
		broken, err := fetch(ctx, e, &e.newWork, func(ctx context.Context) (bool, error) {
			broken, err := e.store.Break(ctx, name, id)
			if unanswered(err) {
				doubt = err
			} else if err == nil && !broken {
				err = doubt
			}
			return broken, err
		})
		recovery, ok := errors.AsType[*driver.RecoveryError](err)
		if !ok {
			return broken, err
		}
		select {
		case <-time.After(recovery.Left):
		case <-e.open.Done():
			return false, ErrClosed
		case <-ctx.Done():
			return false, timeoutError(err, ContextError(ctx))
		}
	}
}

// List streams the locks whose names begin with prefix.
func (e *Engine) List(ctx context.Context, prefix string) iter.Seq2[driver.Status, error] {
	interrupted := func() error {
		switch {
		case e.open.Err() != nil:
			return ErrClosed
		case ctx.Err() != nil:
			return ContextError(ctx)
		}
		return nil
	}
	return func(yield func(driver.Status, error) bool) {
		if err := interrupted(); err != nil {
			yield(driver.Status{}, err)
			return
		}
		for status, err := range e.store.List(ctx, prefix) {
			if err = cmp.Or(interrupted(), driver.Classify(err)); err != nil {
				yield(driver.Status{}, err)
				return
			}
			if !yield(status, nil) {
				return
			}
		}
	}
}

// Forget removes the record under name. A try that may have done so is not repeated,
// since the key may have been run and recorded again meanwhile.
func (e *Engine) Forget(ctx context.Context, name string) (bool, error) {
	var doubt error
	return fetch(ctx, e, &e.newWork, func(ctx context.Context) (bool, error) {
		if doubt != nil {
			return false, doubt
		}
		found, err := e.store.Forget(ctx, name)
		if unanswered(err) {
			doubt = err
		}
		return found, err
	})
}

// Recall returns the record under name.
func (e *Engine) Recall(ctx context.Context, name string) (driver.Record, error) {
	l := &e.newWork
	if LeaseIn(ctx, name) != nil {
		l = &e.upkeep
	}
	return fetch(ctx, e, l, func(ctx context.Context) (driver.Record, error) { return e.store.Recall(ctx, name) })
}

// BackOff is the pause after this many failures in a row.
func BackOff(failures int) time.Duration { return life.BackOff(failures, rand.Float64()) }
