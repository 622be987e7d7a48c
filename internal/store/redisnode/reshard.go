package redisnode

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/dibs/dibs/internal/store/background"
)

// A slot can leave a shard that has forgotten some of its locks. So a shard whose slots
// have changed shares in the recoveries of all the others: nothing says where a slot was.

// askOthersFor leaves the rest of a call's time for its own shard.
const askOthersFor = time.Second

// slotRanges are the slots of one primary, in order.
type slotRanges []slotRange

type slotRange struct{ first, last Slot }

func (l layout) slotsOf(addr string) (own slotRanges) {
	for _, r := range l.ranges {
		if len(r.Nodes) > 0 && r.Nodes[0].Addr == addr {
			own = append(own, slotRange{Slot(max(r.Start, 0)), Slot(min(r.End, slots-1))})
		}
	}
	slices.SortFunc(own, func(a, b slotRange) int { return int(a.first) - int(b.first) })
	return own
}

func (s slotRanges) has(slot Slot) bool {
	return slices.ContainsFunc(s, func(r slotRange) bool { return r.first <= slot && slot <= r.last })
}

// placement returns the facts that place a shard in its cluster.
func (home location) placement() url.Values {
	if home.addr == "" {
		return nil
	}
	facts := url.Values{factShard: {home.addr}}
	if home.inherits {
		digest := crc32.ChecksumIEEE(fmt.Append(nil, home.layout.slotsOf(home.addr)))
		facts.Set(factSlots, strconv.FormatUint(uint64(digest), 16))
		facts.Set(factShards, strconv.Itoa(len(home.layout.primaries())))
	}
	return facts
}

// inheritedRecovery returns until when, by its own clock, the shard has to wait for locks
// that new slots may have come without. The last reading was asked for at readAt.
func (k *markKeeper) inheritedRecovery(ctx context.Context, readAt time.Time, stored, remembered url.Values) time.Time {
	if !k.inherits || stored.Get(factSlots) == k.placement().Get(factSlots) {
		return time.Time{}
	}
	primaries := slices.Collect(maps.Keys(k.layout.primaries()))
	if before, _ := strconv.Atoi(cmp.Or(stored.Get(factShards), remembered.Get(factShards))); before > len(primaries) {
		return k.last.now.Add(k.time) // a shard has left the cluster, and cannot be asked
	}
	ctx, cancel := context.WithTimeout(ctx, askOthersFor)
	defer cancel()
	ends := make([]time.Time, len(primaries))
	background.Each(len(primaries), len(primaries), func(i int) {
		if primaries[i] == k.addr {
			return
		}
		switch pre, err := k.checkOther(ctx, primaries[i]); {
		case err != nil:
			ends[i] = k.last.now.Add(k.time)
		case !pre.until.IsZero():
			// Where the two clocks agree the end stays as it is, so shards do not prolong each other's.
			earliest := k.last.now.Add(pre.until.Sub(pre.readings[0].now))
			ends[i] = earliest.Add(min(max(pre.until.Sub(earliest), 0), time.Since(readAt)))
		}
	})
	return slices.MaxFunc(ends, time.Time.Compare)
}

// checkOther stores what it finds, or a failover that no client has seen would be new each time.
func (k *markKeeper) checkOther(ctx context.Context, addr string) (*Precondition, error) {
	k.mu.RLock()
	other := k.shards[addr]
	k.mu.RUnlock()
	if other == nil {
		other = &shard{addr: addr, memories: []*memory{k.newMemory("")}}
	}
	home := location{server: k.node.cluster.server(addr), addr: addr, layout: k.layout}
	return k.newPrecondition(ctx, k.purpose, other, k.node.homes(home))
}
