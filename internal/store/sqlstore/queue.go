package sqlstore

import (
	"context"
	"database/sql"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// Holder is the holder that a claim has joined the queue behind.
type Holder struct {
	row row
	now time.Time

	Blocker sql.NullString // of the claim that joined: see BlockerColumn
}

// HolderColumns selects a Holder from the lock table.
func (s Session) HolderColumns() string {
	return s.dialect.lockColumns() + ", " + s.dialect.timeColumn(s.dialect.Now)
}

// Dest scans HolderColumns.
func (o *Holder) Dest() []any { return append(o.row.dest(), timeDest{&o.now}) }

func (o *Holder) reply() (reply driver.Reply) {
	state := (&lock{row: o.row}).state()
	for _, holder := range state.Status(o.now, o.row.name).Holders {
		reply = driver.Reply{Holder: &holder, RetryIn: holder.Remaining}
	}
	return reply
}

// Successor is the waiter that HandOff gave the lock to.
type Successor struct {
	driver.HandOff
	Behind int // how many still wait
}

// mayUseQueuePath reports whether a batch is one request that Join or HandOff may serve.
func (s *Store) mayUseQueuePath(requests []*request) bool {
	return s.dialect.FastPaths != nil && len(requests) == 1 && !requests[0].wasBlocked && !requests[0].leavesTombstone
}

// join is the fast path for a single Acquire of a lock that seems to be taken.
func (s *Store) join(ctx context.Context, db Session, single []*request) ([]*request, error) {
	r := single[0]
	if !s.mayUseQueuePath(single) || !r.Wait {
		return single, nil
	}
	var holder *Holder
	err := s.signalLocks.along(db, r.Request, true, func(change *SignalChange) (_ *Successor, err error) {
		holder, err = s.dialect.FastPaths.Join(ctx, db, r.Request, change)
		return nil, err
	})
	if err != nil || holder == nil {
		r.maybeStored = true // it can fail, or find no holder, after its commit
		return single, err
	}
	s.setContended(r.Name, true)
	r.queueLength, r.blocker = holder.row.claims, holder.Blocker.String
	r.reply = holder.reply()
	if r.reply.Holder == nil { // it has only just expired
		r.reply.RetryIn = time.Millisecond
	}
	return nil, nil
}

// handOff is the fast path for a single Release of a lock that seems to have waiters.
func (s *Store) handOff(ctx context.Context, db Session, single []*request) ([]*request, error) {
	r := single[0]
	if !s.mayUseQueuePath(single) || r.Mode != driver.Exclusive {
		return single, nil
	}
	var successor *Successor
	err := s.signalLocks.along(db, r.Request, false, func(change *SignalChange) (_ *Successor, err error) {
		successor, err = s.dialect.FastPaths.HandOff(ctx, db, r.Request, change)
		return successor, err
	})
	r.wasLive = r.wasLive || successor != nil // even a failure may have come after the commit
	if err != nil || successor == nil {
		return single, err
	}
	s.setContended(r.Name, successor.Behind > 0)
	if s.isLocal(successor.HandOff) {
		s.granted(successor.HandOff)
	} else {
		r.successor = successor
	}
	return nil, nil
}
