package mixed

import (
	"bytes"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dibs/dibs/e2e/mixed/peer"
	"github.com/dibs/dibs/internal/testkit/rig"
)

var ticketChecks = map[string]func(*testing.T, fixture){
	"ATicketIsExtendedAndResumedOnce": func(t *testing.T, s fixture) {
		holder := s.a.acquire(t, peer.Args{Name: s.lock})
		ticket := holder.detach(t)
		s.b.wantBusy(t, peer.Args{Name: s.lock})

		s.b.must(t, "ExtendTicket", peer.Args{Ticket: ticket, Hold: 24 * time.Hour})
		if holders := s.a.inspect(t, s.lock).Holders; len(holders) != 1 || holders[0].Remaining < 23*time.Hour {
			t.Fatalf("after the extension %s sees the holders %+v", s.a.name, holders)
		}

		resumed := lease{client: s.b, Result: s.b.must(t, "Resume", peer.Args{Ticket: ticket})}
		t.Cleanup(func() { _ = resumed.release() })
		resumed.wantAfter(t, holder)
		if _, err := s.a2.call("Resume", peer.Args{Ticket: ticket}); !errors.Is(err, peer.ErrLost) {
			t.Fatalf("the second resumption gave %v", err)
		}
		s.a.wantBusy(t, peer.Args{Name: s.lock})
		resumed.wantValid(t)
		must(t, resumed.release())
		s.a.acquire(t, peer.Args{Name: s.lock}).wantAfter(t, resumed)
	},

	"AReadersTicketIsReleased": func(t *testing.T, s fixture) {
		ticket := s.a.acquire(t, peer.Args{Name: s.lock, Shared: true}).detach(t)
		s.b.wantBusy(t, peer.Args{Name: s.lock})
		waiter := s.a2.start(t, peer.Args{Name: s.lock, Wait: rig.Timeout})
		s.b.must(t, "ReleaseTicket", peer.Args{Ticket: ticket})
		granted(t, waiter).wantValid(t)
	},
}

func (l lease) detach(t *testing.T) (ticket string) {
	t.Helper()
	return l.must(t, "Detach", peer.Args{Lease: l.Lease, Hold: time.Hour}).Ticket
}

var periodChecks = map[string]func(*testing.T, fixture){
	"OncePer_ARunIsSeenAndForgotten": func(t *testing.T, s fixture) {
		job := peer.Args{Name: s.lock, Wait: rig.Timeout}
		if first, second := s.a.must(t, "OncePer", job).Ran, s.b.must(t, "OncePer", job).Ran; !first || second {
			t.Fatalf("whether the first call ran is %v, and the second %v", first, second)
		}
		if own, seen := s.a.must(t, "Recall", job), s.b.must(t, "Recall", job); !seen.Found || !bytes.Equal(seen.Once.Value, own.Once.Value) {
			t.Fatalf("%s recalls %q, want %q", s.b.name, seen.Once.Value, own.Once.Value)
		}
		if !s.b.must(t, "Forget", job).Found {
			t.Fatal("there was nothing to forget")
		}
		if !s.a.must(t, "OncePer", job).Ran {
			t.Fatal("the forgotten job did not run again")
		}
	},

	"OncePer_AFailureIsNoSuccess": func(t *testing.T, s fixture) {
		job := peer.Args{Name: s.lock, Wait: rig.Timeout}
		failing := job
		failing.Fail = true
		if _, err := s.a.call("OncePer", failing); err == nil {
			t.Fatal("the job did not fail")
		}
		if s.b.must(t, "Recall", job).Found {
			t.Fatalf("%s finds a record", s.b.name)
		}
		if first, second := s.b.must(t, "OncePer", job).Ran, s.a.must(t, "OncePer", job).Ran; !first || second {
			t.Fatalf("whether the next call ran is %v, and the one after %v", first, second)
		}
	},

	"OncePer_DuplicatesRunOnce": func(t *testing.T, s fixture) {
		var runs atomic.Int64
		together(t, s.clients(), func(c client) error {
			result, err := c.call("OncePer", peer.Args{Name: s.lock, Work: 30 * time.Millisecond, Wait: rig.Timeout})
			if result.Ran {
				runs.Add(1)
			}
			return err
		})
		if runs.Load() != 1 {
			t.Fatalf("the job ran %d times", runs.Load())
		}
	},
}
