package fleet

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/dibs/dibs/internal/fleet/balance"
	"github.com/dibs/dibs/internal/store/background"
)

const (
	// adoptAfter is how long a shard that nobody sees to is left to the member whose share it is,
	// which may be frozen or cut off. That is two further readings of the roster.
	adoptAfter = 900 * time.Millisecond

	// A wait costs the store a call a second, and many would slow the very reports that end them.
	// So a group begins about groupWaits between two readings, and has as many moves under way.
	// A member with twice its part of those takes only locks that are free.
	groupWaits = 1024
	minWaits   = 64 // for each member
)

// round is one look at a member's workers.
type round struct {
	own, reported []balance.State // by shard

	waits  int // the workers that do not have their lock yet
	recent int // of those, the ones that have no place yet, or began after the last reading
	asking bool
}

// round brings the member's workers and its report up to date. fresh says that the reports are new.
func (m *member) round(ctx context.Context, reports []report, fresh bool) {
	r := m.survey()
	m.membership.check(r.reported)
	var leaving []int
	if reports != nil {
		began := time.Now()
		v := m.view(reports, r.own)
		m.planning = time.Since(began)
		m.ask(ctx, r, v, fresh)
		for i := range m.Shards {
			if r.own[i] != balance.Idle && v.givesUp(i) {
				leaving, r.reported[i] = append(leaving, i), balance.Idle
			}
		}
	}
	runs := encodeRuns(r.reported)
	tooSoon := !m.membership.has(runs) && !m.membership.maySend(len(reports))
	// It reports before it lets go. If it froze in between, the others would count on a claim that is gone.
	published := !tooSoon && m.publish(ctx, runs)
	if !published || r.asking { // a worker does not say when it has a place
		background.Notify(m.changed)
	}
	for _, i := range leaving {
		w := m.workers[i]
		if wonMeanwhile := r.own[i] == balance.Waiting && w.lease.Load() != nil; published && !wonMeanwhile {
			w.stopped = true
			w.stop(ErrPreempted)
		}
	}
}

func (m *member) survey() *round {
	r := &round{own: make([]balance.State, len(m.Shards)), reported: make([]balance.State, len(m.Shards))}
	for i, w := range m.workers {
		if w != nil && w.done.Load() {
			m.workers[i] = nil
		}
		if w := m.workers[i]; w != nil && w.looking.Load() {
			r.recent++
		}
		if r.own[i], r.reported[i] = m.workers[i].state(m.engine); r.own[i] != balance.Waiting {
			continue
		}
		asking := r.reported[i] == balance.Idle
		r.waits, r.asking = r.waits+1, r.asking || asking
		if asking || w.reading == m.readings {
			r.recent++
		}
	}
	return r
}

// ask starts workers: for the orphans in the member's share, then for others that have been
// orphans for too long, and then for the shards that are to move to it.
func (m *member) ask(ctx context.Context, r *round, v view, fresh bool) {
	most := max(groupWaits/len(v.members), minWaits)
	start := func(i int, adopts bool) {
		if m.workers[i] == nil && r.recent < most {
			m.workers[i] = m.startWorker(ctx, m.Shards[i], adopts)
			r.waits, r.recent, r.asking = r.waits+1, r.recent+1, true
		}
	}
	for i := range m.Shards {
		if !v.partial && v.owns(i) && v.isOrphan(i) {
			start(i, r.waits >= 2*most)
		}
	}
	if fresh {
		m.noteOrphans(v)
	}
	first := rand.N(len(m.Shards)) // so that members begin with different ones
	for n := range m.Shards {
		if i := (first + n) % len(m.Shards); !m.orphaned[i].IsZero() && m.readAt.Sub(m.orphaned[i]) >= adoptAfter && v.isOrphan(i) {
			start(i, true)
		}
	}
	for i := range m.Shards {
		if r.waits < most && v.owns(i) && !v.isOrphan(i) {
			start(i, false)
		}
	}
}

func (m *member) noteOrphans(v view) {
	for i, since := range m.orphaned {
		if !v.isOrphan(i) {
			m.orphaned[i] = time.Time{}
		} else if since.IsZero() {
			m.orphaned[i] = m.readAt
		}
	}
}
