package core

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

// watchInterval leaves half of the promised second to the store.
const watchInterval = 500 * time.Millisecond

// watch reads one name for all of a client's watchers. It is in the engine's watches, and
// its goroutine polls, exactly while it has a watcher.
type watch struct {
	watchers int
	next     *reading // has not begun, so a watcher never gets a status from before its call
	pollNow  chan struct{}
	stop     context.CancelFunc
}

type reading struct {
	done   chan struct{}
	status driver.Status
	err    error
}

func newReading() *reading { return &reading{done: make(chan struct{})} }

// Watch yields the status of name now, and whenever its holders have changed. An
// outage is one error, and the status follows it.
func (e *Engine) Watch(ctx context.Context, name string) iter.Seq2[driver.Status, error] {
	return e.readings(ctx, name, (*reading).differsFrom)
}

// Poll is Watch, but yields every reading.
func (e *Engine) Poll(ctx context.Context, name string) iter.Seq2[driver.Status, error] {
	return e.readings(ctx, name, func(_, _ *reading) bool { return true })
}

func (e *Engine) readings(ctx context.Context, name string, matters func(r, last *reading) bool) iter.Seq2[driver.Status, error] {
	return func(yield func(driver.Status, error) bool) {
		w, r := e.joinWatch(name)
		if w == nil {
			yield(driver.Status{}, ErrClosed)
			return
		}
		defer e.leaveWatch(name, w)
		for last := (*reading)(nil); ; last, r = r, e.nextReading(w) {
			select {
			case <-r.done:
			case <-ctx.Done():
			case <-e.open.Done():
			}
			switch {
			case ctx.Err() != nil:
				yield(driver.Status{}, ContextError(ctx))
				return
			case e.open.Err() != nil:
				yield(driver.Status{}, ErrClosed)
				return
			case r.err != nil && !errors.Is(r.err, driver.ErrUnavailable):
				yield(r.status, r.err)
				return
			}
			if matters(r, last) && !yield(r.status, r.err) {
				return
			}
		}
	}
}

func (r *reading) differsFrom(last *reading) bool {
	if last == nil || (r.err == nil) != (last.err == nil) {
		return true
	}
	return !slices.Equal(r.holderIDs(), last.holderIDs())
}

func (r *reading) holderIDs() []string {
	ids := make([]string, len(r.status.Holders))
	for i, holder := range r.status.Holders {
		ids[i] = holder.ID
		if holder.Foreign {
			ids[i] = holder.ForeignID + "\x00" + holder.Owner.Label
		}
	}
	slices.Sort(ids)
	return ids
}

// joinWatch returns nil if the engine is closed.
func (e *Engine) joinWatch(name string) (*watch, *reading) {
	e.lock()
	defer e.unlock()
	if e.closed {
		return nil, nil
	}
	w := e.watches[name]
	if w == nil {
		ctx, stop := context.WithCancel(e.open)
		w = &watch{next: newReading(), pollNow: make(chan struct{}, 1), stop: stop}
		e.watches[name] = w
		e.spawn(func() { e.poll(ctx, name, w) })
	}
	w.watchers++
	background.Notify(w.pollNow)
	return w, w.next
}

func (e *Engine) leaveWatch(name string, w *watch) {
	e.lock()
	defer e.unlock()
	w.watchers--
	if w.watchers == 0 {
		w.stop()
		delete(e.watches, name)
	}
}

func (e *Engine) nextReading(w *watch) *reading {
	e.lock()
	defer e.unlock()
	return w.next
}

func (e *Engine) poll(ctx context.Context, name string, w *watch) {
	for timer := time.NewTimer(watchInterval); ; timer.Reset(watchInterval) {
		select {
		case <-timer.C:
		case <-w.pollNow:
		case <-ctx.Done():
			timer.Stop()
			return
		}
		e.lock()
		r := w.next
		w.next = newReading()
		e.unlock()
		// It does not wait behind new work.
		r.status, r.err = fetch(ctx, e, &e.upkeep, func(ctx context.Context) (driver.Status, error) { return e.store.Inspect(ctx, name) })
		close(r.done)
	}
}
