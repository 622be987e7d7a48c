package sqlstore

import (
	"context"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// QueueShortcuts take one claim into a queue, or one lock out of it, in a single round
// trip. Each locks the lock's row before it reads anything else, and waits for that for
// LockWait at most. Where a transaction has to decide, it changes nothing and returns nil.
type QueueShortcuts interface {
	// Join appends a claim that is new to the store and has no tombstone, if its lock
	// has a live exclusive holder. It need not be durable.
	Join(ctx context.Context, db Session, req driver.Request) (*Obstacle, error)

	// HandOn releases a live exclusive holder if the first waiter is live and exclusive,
	// and gives the lock to that one. It signals the hand-off, unless to the same client.
	// It does nothing unless Session.MayGrant holds.
	HandOn(ctx context.Context, db Session, holder driver.Request) (*Heir, error)
}

// Obstacle is the holder that a claim has joined the queue behind.
type Obstacle struct {
	row row
	now time.Time
}

// ObstacleColumns selects an Obstacle from the lock table.
func (s Session) ObstacleColumns() string {
	return s.dialect.lockColumns() + ", " + s.dialect.timeColumn(s.dialect.Now)
}

// Dest scans ObstacleColumns.
func (o *Obstacle) Dest() []any { return append(o.row.dest(), timeDest{&o.now}) }

func (o *Obstacle) reply() (reply driver.Reply) {
	state := (&lock{row: o.row}).state()
	for _, holder := range state.Status(o.now, o.row.name).Holders {
		reply = driver.Reply{Holder: &holder, RetryIn: holder.Remaining}
	}
	return reply
}

// Heir is the waiter that HandOn gave the lock to.
type Heir struct {
	driver.HandOff
	Behind int // how many still wait
}

// alone reports whether the queue shortcuts may have a batch.
func (s *Store) alone(requests []*request) bool {
	return s.dialect.QueueShortcuts != nil && len(requests) == 1 && !requests[0].hasty && !requests[0].InDoubt
}

// join is the shortcut for a single Acquire of a lock that seems to be taken.
func (s *Store) join(ctx context.Context, db Session, single []*request) ([]*request, error) {
	r := single[0]
	if !s.alone(single) || !r.Wait {
		return single, nil
	}
	obstacle, err := s.dialect.QueueShortcuts.Join(ctx, db, r.Request)
	if err != nil || obstacle == nil {
		return single, err
	}
	s.setCrowded(r.Name, true)
	r.queueLength = obstacle.row.claims
	r.reply = obstacle.reply()
	if r.reply.Holder == nil { // it has only just expired
		r.reply.RetryIn = time.Millisecond
	}
	return nil, nil
}

// handOn is the shortcut for a single Release of a lock that seems to have waiters.
func (s *Store) handOn(ctx context.Context, db Session, single []*request) ([]*request, error) {
	r := single[0]
	if !s.alone(single) || r.Mode != driver.Exclusive {
		return single, nil
	}
	heir, err := s.dialect.QueueShortcuts.HandOn(ctx, db, r.Request)
	if err != nil || heir == nil {
		return single, err
	}
	r.wasLive = true
	s.setCrowded(r.Name, heir.Behind > 0)
	if s.isLocal(heir.HandOff) {
		s.granted(heir.HandOff)
	}
	return nil, nil
}
