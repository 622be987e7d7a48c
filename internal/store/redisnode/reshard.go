package redisnode

import (
	"context"
	"fmt"
	"hash/crc32"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs/internal/driver/lockstate"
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
	digest := crc32.ChecksumIEEE(fmt.Append(nil, home.layout.slotsOf(home.addr)))
	return url.Values{
		factShard:  {home.addr},
		factSlots:  {strconv.FormatUint(uint64(digest), 16)},
		factShards: {strconv.Itoa(len(home.layout.primaries()))},
	}
}

// inheritedRecovery returns how long the shard has to wait for locks that slots may have
// come without, since its mark had these facts.
func (k *markKeeper) inheritedRecovery(ctx context.Context, before url.Values) time.Duration {
	if k.addr == "" || k.node.oneSlot() || before.Get(factSlots) == k.placement().Get(factSlots) {
		return 0
	}
	primaries := slices.Collect(maps.Keys(k.layout.primaries()))
	if shards, _ := strconv.Atoi(before.Get(factShards)); shards > len(primaries) {
		return k.time // one that has left cannot be asked
	}
	ctx, cancel := context.WithTimeout(ctx, askOthersFor)
	defer cancel()
	left := make([]time.Duration, len(primaries))
	background.Each(len(primaries), len(primaries), func(i int) {
		if primaries[i] != k.addr {
			left[i] = k.recoveryAt(ctx, primaries[i])
		}
	})
	return slices.Max(left)
}

// recoveryAt returns what is left of another shard's recovery, or all of one if it does not say.
func (k *markKeeper) recoveryAt(ctx context.Context, addr string) time.Duration {
	primary, err := k.node.cluster.server(addr)
	if err != nil {
		return k.time
	}
	for _, home := range k.node.homes(location{server: primary, addr: addr, layout: k.layout}) {
		seen, err := k.keeper(k.newMemory(""), home).observeOwn(ctx)
		if err == nil {
			return lockstate.Mark{}.Update(seen, k.time).Recovery(seen.Now)
		}
		if _, moved := redis.IsMovedError(err); !moved && !isMigrating(err) {
			break
		}
	}
	return k.time
}
