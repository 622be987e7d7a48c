package fleet

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/fleet/balance"
	"github.com/dibs/dibs/internal/store/background"
)

const (
	// adoptAfter is how long a shard that nobody sees to is left to the member whose share it is,
	// which may be frozen or cut off. That is two further readings of the roster.
	adoptAfter = 900 * time.Millisecond

	// minAdoptions is how many such shards a member may ask for at a time, if its share is smaller.
	minAdoptions = 32
)

// view is the group as a member sees it: the others as they have reported, and itself as it is.
type view struct {
	members [][]balance.State // by member, and by a shard's place among all lists
	self    int
	places  []int // of its own shards
	owners  []int // as planned
	partial bool  // a member is left out that has shards, since its list is not known yet
}

func (m *member) view(reports []report, own []balance.State) view {
	v := view{places: m.layout.places[m.membership.report.list]}
	for _, r := range reports {
		switch places := m.layout.places[r.list]; {
		case m.isOwn(r):
			v.self, v.members = len(v.members), append(v.members, m.layout.widen(r.list, own))
		case places != nil:
			v.members = append(v.members, m.layout.widen(r.list, r.states(len(places))))
		case len(r.runs) > 0:
			v.partial = true
		}
	}
	for i, place := range v.places {
		for other, states := range v.members {
			if other != v.self && own[i] == balance.Holding && states[place] == balance.Holding { // that report is out of date
				states[place] = balance.Idle
			}
		}
	}
	v.owners = balance.Plan(v.members)
	return v
}

// anyone reports whether a member has the ith of its own shards in this state.
func (v view) anyone(i int, state balance.State) bool {
	return slices.ContainsFunc(v.members, func(states []balance.State) bool { return states[v.places[i]] == state })
}

func (v view) isOrphan(i int) bool {
	return !v.anyone(i, balance.Holding) && !v.anyone(i, balance.Waiting)
}

// takes reports whether the member should ask for the ith of its shards.
func (v view) takes(i int) bool {
	return v.owners[v.places[i]] == v.self && (!v.partial || !v.isOrphan(i))
}

// givesUp reports whether the member should let go of a shard that it holds or waits for. It does
// so only for another that sees to it.
func (v view) givesUp(i int) bool {
	place := v.places[i]
	owner := v.owners[place]
	waitsInVain := v.members[v.self][place] == balance.Waiting && v.anyone(i, balance.Holding)
	return owner != v.self && (waitsInVain || v.members[owner][place] == balance.Waiting)
}

// round brings the member's workers and its report up to date. readAt is zero unless the reports are new.
func (m *member) round(ctx context.Context, reports []report, readAt time.Time) {
	own, reported := make([]balance.State, len(m.Shards)), make([]balance.State, len(m.Shards))
	asking := 0 // the workers that have no answer from the store yet
	for i, w := range m.workers {
		if w != nil && w.done.Load() {
			m.workers[i] = nil
		}
		if own[i], reported[i] = m.workers[i].state(m.engine); own[i] == balance.Waiting && reported[i] == balance.Idle {
			asking++
		}
	}
	var leaving []int
	if reports != nil {
		v := m.view(reports, own)
		for i := range m.Shards {
			if m.workers[i] == nil && v.takes(i) {
				m.workers[i] = m.startWorker(ctx, m.Shards[i])
				asking++
			} else if own[i] != balance.Idle && v.givesUp(i) {
				leaving, reported[i] = append(leaving, i), balance.Idle
			}
		}
		if !readAt.IsZero() {
			asking += m.adopt(ctx, v, readAt, max(len(m.Shards)/len(v.members)+1, minAdoptions)-asking)
		}
	}

	// It reports before it lets go. If it froze in between, the others would count on a claim that is gone.
	if !m.publish(ctx, encodeRuns(reported)) {
		background.Notify(m.changed)
		return
	}
	for _, i := range leaving {
		w := m.workers[i]
		if wonMeanwhile := own[i] == balance.Waiting && w.lease.Load() != nil; !wonMeanwhile {
			w.stopped = true
			w.stop(ErrPreempted)
		}
	}
	if asking > 0 { // a worker does not say when it has a place
		background.Notify(m.changed)
	}
}

// adopt asks for up to most of the shards that have been orphans for too long, and returns how many.
func (m *member) adopt(ctx context.Context, v view, readAt time.Time, most int) (n int) {
	first := rand.N(len(m.Shards)) // so that members begin with different ones
	for i := range m.Shards {
		i = (first + i) % len(m.Shards)
		switch {
		case !v.isOrphan(i):
			m.orphaned[i] = time.Time{}
		case m.orphaned[i].IsZero():
			m.orphaned[i] = readAt
		case readAt.Sub(m.orphaned[i]) >= adoptAfter && m.workers[i] == nil && n < most:
			m.workers[i] = m.startWorker(ctx, m.Shards[i])
			n++
		}
	}
	return n
}
