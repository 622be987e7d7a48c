package balance

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// randomGroup has each shard held by a member that lists it, or by nobody. Some are waited for.
func randomGroup(random *rand.Rand, sameLists, waits bool) [][]State {
	members, shards := make([][]State, 1+random.IntN(8)), 1+random.IntN(60)
	for m := range members {
		members[m] = slices.Repeat([]State{Idle}, shards)
		for s := range shards {
			if !sameLists && random.IntN(3) == 0 {
				members[m][s] = Unlisted
			} else if waits && random.IntN(10) == 0 {
				members[m][s] = Waiting
			}
		}
	}
	for s := range shards {
		if m := random.IntN(1 + random.IntN(len(members))); members[m][s] != Unlisted && random.IntN(4) > 0 {
			members[m][s] = Holding
		}
	}
	return members
}

func loadsOf(owners []int, members int) []int {
	loads := make([]int, members)
	for _, owner := range owners {
		if owner != Nobody {
			loads[owner]++
		}
	}
	return loads
}

// follow gives the shard to its owner, and reports whether that was a change.
func follow(members [][]State, shard, owner int) (changed bool) {
	changed = owner != Nobody && members[owner][shard] != Holding
	for m, states := range members {
		states[shard] = min(states[shard], Idle)
		if m == owner {
			states[shard] = Holding
		}
	}
	return changed
}

func TestEqualListsAreSharedEvenlyWithTheFewestMoves(t *testing.T) {
	for seed := range uint64(2000) {
		members := randomGroup(rand.New(rand.NewPCG(seed, 1)), true, seed%2 == 0)
		owners := Plan(members)
		if loads := loadsOf(owners, len(members)); slices.Contains(owners, Nobody) || slices.Max(loads)-slices.Min(loads) > 1 {
			t.Fatalf("seed %d: the loads are %v", seed, loads)
		}
		if seed%2 == 0 {
			continue
		}
		// Each member can keep the lower share, and as many as the remainder can keep one more.
		share, spare, least, moves := len(owners)/len(members), len(owners)%len(members), 0, 0
		for m, states := range members {
			held := 0
			for s, state := range states {
				if state == Holding {
					held++
				}
				if state == Holding && owners[s] != m {
					moves++
				}
			}
			least += max(held-share, 0)
			if held > share && spare > 0 {
				least, spare = least-1, spare-1
			}
		}
		if moves != least {
			t.Fatalf("seed %d: %d shards move, and %d would do", seed, moves, least)
		}
	}
}

func TestFollowingPlansInAnyOrderComesToRest(t *testing.T) {
	for seed := range uint64(1000) {
		random := rand.New(rand.NewPCG(seed, 2))
		members := randomGroup(random, false, true)
		for steps, changed := 0, true; changed; steps++ {
			owners := Plan(members)
			for s, owner := range owners {
				listed := slices.ContainsFunc(members, func(states []State) bool { return states[s] != Unlisted })
				if listed != (owner != Nobody) || listed && members[owner][s] == Unlisted {
					t.Fatalf("seed %d: shard %d goes to %d", seed, s, owner)
				}
			}
			changed = slices.ContainsFunc(random.Perm(len(owners)), func(s int) bool { return follow(members, s, owners[s]) })
			if steps > 4*len(owners) {
				t.Fatalf("seed %d: it still moves shards after %d steps", seed, steps)
			}
		}
	}
}

func TestMembersAgreeOnOrphansWhileTheyTakeThem(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 3))
		members := randomGroup(random, true, false)
		members = append(members, slices.Repeat([]State{Idle}, len(members[0])))
		for s, owner := range Plan(members) {
			follow(members, s, owner)
		}
		members = members[1:]
		first := Plan(members)
		for _, s := range random.Perm(len(first)) {
			follow(members, s, first[s])
			if now := Plan(members); !slices.Equal(now, first) {
				t.Fatalf("seed %d: the plan has changed from %v to %v", seed, first, now)
			}
		}
	}
}
