package fleet

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/fleet/balance"
	"github.com/dibs/dibs/internal/store/background"
)

// restartPause is that of work that has ended by itself.
const restartPause = time.Second

// worker is a goroutine that waits for one shard's lock, and then does its work. It takes the
// lock once, and a member has at most one for each shard.
type worker struct {
	lock    string
	reading int // the one after which it began
	stop    context.CancelCauseFunc
	stopped bool        // only for the member's loop
	looking atomic.Bool // it has not asked for the lock
	lease   atomic.Pointer[core.Lease]
	done    atomic.Bool
}

// state returns what w, which may be nil, is doing, and how much of that others can rely on. They
// leave a shard alone that is reported as held or waited for, so its lock must not be free.
func (w *worker) state(e *core.Engine) (own, reported balance.State) {
	if w == nil || w.stopped || w.looking.Load() {
		return balance.Idle, balance.Idle
	}
	switch lease := w.lease.Load(); {
	case lease == nil && e.Queued(w.lock):
		return balance.Waiting, balance.Waiting
	case lease == nil:
		return balance.Waiting, balance.Idle
	case lease.Fresh():
		return balance.Holding, balance.Holding
	case lease.Context().Err() == nil: // it may expire before the membership does
		return balance.Holding, balance.Idle
	}
	return balance.Idle, balance.Idle
}

// startWorker is given the context of the membership. Its end stops the work, while only w.stop
// or a loss gives the lock up. A worker that adopts asks only for a lock that is free: many members
// may adopt one shard, and their places and reports would slow a store that is slow already.
func (m *member) startWorker(lasting context.Context, shard string, adopts bool) *worker {
	ctx, stop := context.WithCancelCause(context.WithoutCancel(lasting))
	w := &worker{lock: m.Name + "/" + shard, stop: stop, reading: m.readings}
	w.looking.Store(adopts)
	m.running.Go(func() {
		defer background.Notify(m.changed)
		defer w.done.Store(true)
		defer w.stop(nil)
		if adopts && !m.isFree(ctx, w.lock) {
			background.Sleep(ctx, retryPause)
			return
		}
		w.looking.Store(false)
		outcome, err := m.engine.Hold(ctx, []string{w.lock}, m.Settings, func(ctx context.Context) error {
			w.lease.Store(core.LeaseIn(ctx, w.lock))
			background.Notify(m.changed)
			m.work(lasting, ctx, shard)
			<-ctx.Done()
			return nil
		})
		switch {
		case outcome != core.NotRun || ctx.Err() != nil:
		case errors.Is(err, driver.ErrUnavailable):
			background.Sleep(ctx, retryPause)
		default:
			m.fail(err)
		}
	})
	return w
}

func (m *member) isFree(ctx context.Context, lock string) bool {
	status, err := m.engine.Inspect(ctx, lock)
	return err == nil && len(status.Holders)+len(status.Waiters) == 0
}

// work keeps the user's function running until either context ends.
func (m *member) work(lasting, held context.Context, shard string) {
	ctx, cancel := context.WithCancelCause(held)
	defer cancel(nil)
	defer context.AfterFunc(lasting, func() { cancel(context.Cause(lasting)) })()
	goesOn := func() bool { return ctx.Err() == nil && lasting.Err() == nil }
	for goesOn() {
		err := m.Work(ctx, shard)
		if goesOn() {
			m.Logger.WarnContext(ctx, "dibs: a shard's work has ended, and will run again", "group", m.Name, "shard", shard, "error", err)
			background.Sleep(ctx, restartPause)
		}
	}
}
