// Package balance decides which member of a group should have which shard. It is pure, and
// its result depends on nothing but its input, so members that see the same agree on it.
//
// It starts from who has what, and makes only moves that bring two loads closer. So it
// moves no more than it must, and following it always comes to an end.
package balance

import (
	"cmp"
	"maps"
	"slices"
)

// State is what a member has to do with a shard. The values from Idle on are stored.
type State uint8

// The states.
const (
	Unlisted State = iota // the shard is not in its list
	Idle
	Waiting // it has a place in the shard's queue
	Holding
)

// Nobody is the owner of a shard that no member lists.
const Nobody = -1

// plan is the work of one call of Plan.
type plan struct {
	members [][]State
	owners  []int // by shard
	loads   []int // by member
}

// Plan returns for each shard the member that should have it. members has a State for each
// member and shard. If all list every shard, the result is even to within one.
func Plan(members [][]State) (owners []int) {
	p := plan{members: members, owners: slices.Repeat([]int{Nobody}, len(members[0])), loads: make([]int, len(members))}
	p.keep(Holding)
	p.keep(Waiting)
	p.dealOrphans()
	p.finishMoves()
	p.even()
	return p.owners
}

func (p *plan) give(shard, member int) {
	if from := p.owners[shard]; from != Nobody {
		p.loads[from]--
	}
	p.owners[shard] = member
	p.loads[member]++
}

func (p *plan) worthMoving(from, to int) bool { return p.loads[from] >= p.loads[to]+2 }

// keep gives each shard without an owner to the first member that has it in this state.
func (p *plan) keep(state State) {
	for member, states := range p.members {
		for shard, has := range states {
			if has == state && p.owners[shard] == Nobody {
				p.give(shard, member)
			}
		}
	}
}

// dealOrphans gives the other shards to the lightest members, beginning with the shards that fewest list.
func (p *plan) dealOrphans() {
	orphans, takers := map[string][]int{}, map[string][]int{} // by who lists them
	listed := make([]byte, len(p.members))
	for shard, owner := range p.owners {
		if owner != Nobody {
			continue
		}
		for member, states := range p.members {
			listed[member] = byte(states[shard])
		}
		orphans[string(listed)] = append(orphans[string(listed)], shard)
	}
	for kind := range orphans {
		for member := range p.members {
			if State(kind[member]) != Unlisted {
				takers[kind] = append(takers[kind], member)
			}
		}
	}
	fewestFirst := func(a, b string) int { return cmp.Or(len(takers[a])-len(takers[b]), cmp.Compare(a, b)) }
	for _, kind := range slices.SortedFunc(maps.Keys(takers), fewestFirst) {
		p.deal(orphans[kind], takers[kind])
	}
}

// deal gives each taker a run of the shards. So a taker's run stays the same as the others take theirs.
func (p *plan) deal(shards, takers []int) {
	counts := make([]int, len(p.members))
	for range shards {
		counts[slices.MinFunc(takers, func(a, b int) int { return p.loads[a] + counts[a] - p.loads[b] - counts[b] })]++
	}
	for _, taker := range takers {
		for _, shard := range shards[:counts[taker]] {
			p.give(shard, taker)
		}
		shards = shards[counts[taker]:]
	}
}

// finishMoves keeps to the moves that have begun, as far as they are still of use.
func (p *plan) finishMoves() {
	for member, states := range p.members {
		for shard, has := range states {
			if has == Waiting && p.worthMoving(p.owners[shard], member) {
				p.give(shard, member)
			}
		}
	}
}

// even moves shards from the heaviest members to the lightest, for as long as that is of use.
func (p *plan) even() {
	shares := make([][]int, len(p.members))
	for _, running := range []bool{true, false} { // those that run are moved last
		for shard, owner := range p.owners {
			if owner != Nobody && (p.members[owner][shard] == Holding) == running {
				shares[owner] = append(shares[owner], shard)
			}
		}
	}
	byLoad := make([]int, len(p.members))
	for member := range byLoad {
		byLoad[member] = member
	}
	stuck := map[[2]int]bool{} // the pairs whose first has nothing that the second lists
	for moved := true; moved; {
		slices.SortFunc(byLoad, func(a, b int) int { return cmp.Or(p.loads[a]-p.loads[b], a-b) })
		moved = p.moveOne(shares, byLoad, stuck)
	}
}

func (p *plan) moveOne(shares [][]int, byLoad []int, stuck map[[2]int]bool) bool {
	for _, to := range byLoad {
		for _, from := range slices.Backward(byLoad) {
			if !p.worthMoving(from, to) {
				break
			} else if stuck[[2]int{from, to}] {
				continue
			}
			for i, shard := range slices.Backward(shares[from]) {
				if p.members[to][shard] != Unlisted {
					shares[from], shares[to] = slices.Delete(shares[from], i, i+1), append(shares[to], shard)
					p.give(shard, to)
					return true
				}
			}
			stuck[[2]int{from, to}] = true
		}
	}
	return false
}
