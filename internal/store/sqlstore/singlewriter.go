package sqlstore

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/dibs/dibs/internal/driver"
)

// A database with one write lock has no queue for it. A crowd of waiters that insisted on
// writing would take that lock, and the processor, from the holder that they wait for. So
// a waiter that has another claim in its way gives up a write, and asks again a second later.
const (
	// joinTimeout is how long a new waiter tries for its place before that.
	joinTimeout = 500 * time.Millisecond

	// overdue is a time left at which a default lease should long have been renewed.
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

// mayGiveWay reports whether requests is a single waiter without a place, on such a database.
func (s *Store) mayGiveWay(requests []*request) bool {
	if !s.dialect.singleWriter() || len(requests) != 1 || requests[0].arrived.IsZero() || !requests[0].Wait {
		return false
	}
	_, waits := s.waiting.get(requests[0].ID)
	return !waits
}

// yieldToHolder turns r away if the client's last waiter gave way, and the same holder has
// not renewed since although it is running out of time.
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

// giveWay turns r away after contention, once it has tried enough, if an exclusive holder is in its way.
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

// reportBusyIfHeld is for a waiter that a crowd has kept from the write lock for a whole
// call. If another claim is in its way too, that is no outage.
func (s *Store) reportBusyIfHeld(r *request) {
	if s.fault(r.err) != Contention && !errors.Is(r.err, context.DeadlineExceeded) {
		return
	}
	status, err := s.Inspect(context.Background(), r.Name)
	isOwn := func(e driver.Entry) bool { return e.ID == r.ID }
	if err == nil && len(status.Holders) > 0 && !slices.ContainsFunc(status.Holders, isOwn) &&
		(len(status.Waiters) > 0 || status.Holders[0].Mode == driver.Exclusive || r.Mode == driver.Exclusive) {
		r.reportBusy(&status.Holders[0])
	}
}

func (r *request) reportBusy(holder *driver.Entry) {
	r.reply, r.err, r.unwritten = driver.Reply{Holder: holder, RetryIn: holder.Remaining}, nil, true
}
