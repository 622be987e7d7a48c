package fleet

import (
	"slices"

	"github.com/dibs/dibs/internal/fleet/balance"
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

// owns reports whether the plan gives the member the ith of its shards.
func (v view) owns(i int) bool { return v.owners[v.places[i]] == v.self }

// givesUp reports whether the member should let go of a shard that it holds or waits for. It does
// so only for another that sees to it.
func (v view) givesUp(i int) bool {
	place := v.places[i]
	owner := v.owners[place]
	waitsInVain := v.members[v.self][place] == balance.Waiting && v.anyone(i, balance.Holding)
	return owner != v.self && (waitsInVain || v.members[owner][place] == balance.Waiting)
}
