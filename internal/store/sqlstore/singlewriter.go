package sqlstore

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/dibs/dibs/internal/driver"
)

// A database with a single writer has no queue for its write lock. Many waiters that kept trying
// to write would take that lock, and the processor, from the holder that they wait for. So a
// waiter that has another claim in its way gives way: it is answered as busy without a write, and
// asks again a second later.
const (
	// joinTimeout is how long a new waiter tries to write its place before it gives way.
	joinTimeout = 500 * time.Millisecond

	// A default lease that has only this much time left should long have been renewed.
	overdue = driver.MaxPlaceTTL / 2
)

// serialize runs work under sem if the database has a single writer, and otherwise at once.
func (s *Store) serialize(ctx context.Context, sem *semaphore.Weighted, work func() error) error {
	if s.dialect.singleWriter() {
		if err := sem.Acquire(ctx, 1); err != nil {
			return err
		}
		defer sem.Release(1)
	}
	return work()
}

// mayGiveWay reports whether the database has a single writer, and requests is one new waiter.
func (s *Store) mayGiveWay(requests []*request) bool {
	if !s.dialect.singleWriter() || len(requests) != 1 {
		return false
	}
	r := requests[0]
	isAcquire := !r.arrived.IsZero()
	_, hasPlace := s.waiting.get(r.ID)
	return isAcquire && r.Wait && !hasPlace
}

// yieldToHolder answers r as busy before any write, if the holder that the client last gave way to
// has not renewed since, and is running out of time.
func (s *Store) yieldToHolder(ctx context.Context, db Session, r *request) bool {
	last := s.gaveWayTo.Load()
	if last == 0 {
		return false
	}
	holder, l, _, err := s.readHolder(ctx, db, r)
	if err != nil || holder == nil || holder.Remaining > overdue || l.row.Deadline.UnixMicro() != last {
		return false
	}
	r.reportBusy(holder)
	return true
}

// giveWay answers r as busy after contention, once it has tried long enough, if an exclusive
// holder is in its way.
func (s *Store) giveWay(ctx context.Context, db Session, r *request) bool {
	if s.gaveWayTo.Load() == 0 && time.Since(r.arrived) < joinTimeout {
		return false
	}
	holder, l, _, err := s.readHolder(ctx, db, r)
	if err != nil || holder == nil {
		return false
	}
	s.gaveWayTo.Store(l.row.Deadline.UnixMicro())
	r.reportBusy(holder)
	return true
}

// reportBusyIfHeld is for a waiter that did not get the write lock in a whole call. If another
// claim is in its way too, it is told that the lock is busy, and not that the store is down.
func (s *Store) reportBusyIfHeld(r *request) {
	if s.dialect.fault(r.err) != Contention && !errors.Is(r.err, context.DeadlineExceeded) {
		return
	}
	status, err := s.Inspect(context.Background(), r.Name)
	isOwn := func(e driver.Entry) bool { return e.ID == r.ID }
	if err != nil || len(status.Holders) == 0 || slices.ContainsFunc(status.Holders, isOwn) {
		return
	}
	if len(status.Waiters) > 0 || status.Holders[0].Mode == driver.Exclusive || r.Mode == driver.Exclusive {
		r.reportBusy(&status.Holders[0])
	}
}

func (r *request) reportBusy(holder *driver.Entry) {
	r.reply, r.err, r.unwritten = driver.Reply{Holder: holder, RetryIn: holder.Remaining}, nil, true
}
