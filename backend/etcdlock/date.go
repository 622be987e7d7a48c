package etcdlock

import (
	"context"
	"time"
)

// date ends a ticket on time although a new leader gives every lease its full time again.
// A transfer writes it, and a renewal takes it away. It is stored.
type date struct {
	// Term is Raft's, from before the lease was granted. It also marks a lease that no other key is on.
	Term uint64 `json:"term,omitempty"`

	// Ends is in Unix milliseconds, and counts only once Term has passed. Without it only the lease counts.
	Ends int64 `json:"ends,omitempty"`
}

func (c claim) date() date {
	if !c.transferred { // which saves parsing the value
		return date{}
	}
	return c.details().date
}

// endOf is when a lease that was just granted ends, by the later of the host's and the server's
// clocks, so that a slow clock cannot cut a ticket short. It is 0 if the server's is unknown.
func (s *store) endOf(ctx context.Context, l *etcdLease) int64 {
	_, latest, known := s.serverTime(ctx)
	if !known {
		return 0
	}
	return max(time.Now().UnixMilli(), latest.UnixMilli()) + l.length.Milliseconds()
}

// leftByDate is how long a ticket that was read in term still lasts, by the earlier of the two
// clocks, so that a fast clock cannot cut it short.
func (s *store) leftByDate(ctx context.Context, d date, term uint64) time.Duration {
	if d.Ends == 0 || term <= d.Term {
		return unlimited
	}
	earliest, _, known := s.serverTime(ctx)
	if !known {
		return unlimited
	}
	ends := time.UnixMilli(d.Ends)
	return max(time.Until(ends), ends.Sub(earliest))
}

// ended asks the host's clock first, so that a call seldom waits for the server's.
func (s *store) ended(ctx context.Context, d date, term uint64) bool {
	return d.Ends <= time.Now().UnixMilli() && s.leftByDate(ctx, d, term) <= 0
}

func (s *store) endedTickets(ctx context.Context, q queue, term uint64) (ended []claim) {
	for _, c := range q {
		if s.ended(ctx, c.date(), term) {
			ended = append(ended, c)
		}
	}
	return ended
}

// clearEndedTickets deletes the tickets that only an election has kept (G2), and then asks again.
func (a *attempt) clearEndedTickets(ctx context.Context) error {
	ended := a.endedTickets(ctx, a.queue, a.readIn)
	if len(ended) == 0 {
		return nil
	}
	for _, c := range ended {
		if _, err := a.evict(ctx, a.req.Name, c, c.unchanged()); err != nil {
			return err
		}
	}
	return a.ask(ctx, a.req.Wait)
}
