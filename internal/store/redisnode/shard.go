package redisnode

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs/internal/store/recovery"
)

// shard is one primary as Recovery knows it: a server, or a member of a cluster.
type shard struct {
	addr    string
	pre     atomic.Pointer[Precondition]
	watcher watcher

	mu       sync.Mutex
	slot     Slot      // a slot that the shard had lately
	memories []*memory // the first is of the mark's server, and the rest of others behind a proxy
}

// shard returns the one at addr, which has slot.
func (r *Recovery) shard(addr string, slot Slot) *shard {
	r.mu.RLock()
	s := r.shards[addr]
	r.mu.RUnlock()
	if s != nil {
		return s
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.shards[addr] == nil {
		s = &shard{addr: addr, slot: slot, memories: []*memory{r.newMemory("")}}
		if r.node.oneSlot() { // what is remembered follows that slot, as its mark does
			for _, former := range r.shards {
				s.memories[0] = former.remembered()[0]
			}
		}
		s.pre.Store(notChecked)
		s.watcher.ctx, s.watcher.stop = context.WithCancel(r.open)
		r.shards[addr] = s
	}
	return r.shards[addr]
}

func (r *Recovery) newMemory(route string) *memory {
	return &memory{tracker: recovery.NewTracker(r.time, r.listener), route: route}
}

func (s *shard) remembered() []*memory {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.memories
}

// check gives a shard a new precondition.
func (r *Recovery) check(ctx context.Context, purpose Purpose, s *shard, homes []location) (*Precondition, error) {
	pre, err := r.newPrecondition(ctx, purpose, s, homes)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil && pre.began.After(s.pre.Load().began) {
		s.pre.Store(pre)
	}
	return pre, err
}

// newPrecondition applies the rules on recovery and eviction to a shard. The shard's mark
// is at the first of homes whose slot is not on its way to another shard.
func (r *Recovery) newPrecondition(ctx context.Context, purpose Purpose, s *shard, homes []location) (*Precondition, error) {
	pre := &Precondition{began: time.Now(), sharded: r.node.sharded, slots: homes[0].layout.slotsOf(s.addr)}
	canEvict := false
	for _, m := range s.remembered() {
		k, until, err := r.checkServer(ctx, purpose, s, m, homes)
		if err != nil {
			return nil, err
		}
		canEvict = canEvict || k.last.info.canEvict()
		pre.markKey = cmp.Or(pre.markKey, k.markKey())
		pre.readings = append(pre.readings, k.last)
		pre.replicas = len(k.last.info.replicas())
		pre.forbidUntil(until, k.last.now)

		until = k.checkEvictions(ctx)
		pre.forbidUntil(until, k.last.now)
		if until.After(k.last.now) && k.last.info.canEvict() {
			pre.evicting = evictingError(k.last.info["maxmemory_policy"], r.time)
		}
	}
	pre.steady = pre.newView(canEvict && !r.evictionAllowed, false)
	pre.thorough = pre.newView(pre.steady.evictions, true)
	return pre, nil
}

// forbidUntil forbids grants until that time, if it is still to come. Both times are the server's.
func (p *Precondition) forbidUntil(until, now time.Time) {
	if until.After(now) && until.After(p.until) {
		p.until, p.grantsFrom = until, time.Now().Add(until.Sub(now))
	}
}

// checkServer returns the end of the last recovery.
func (r *Recovery) checkServer(ctx context.Context, purpose Purpose, s *shard, m *memory, homes []location) (k *markKeeper, until time.Time, err error) {
	disconnects := s.watcher.disconnects.Load()
	for _, home := range homes {
		k = r.keeper(purpose, m, home)
		k.disconnected = disconnects > m.disconnects.Load()
		seen, err := m.tracker.Check(ctx, k)
		if err == nil {
			m.disconnects.Store(disconnects)
			return k, seen.Mark.Until, nil
		}
		if _, asked := redis.IsAskError(err); !asked && !redis.IsTryAgainError(err) {
			return nil, until, err
		}
	}
	return nil, until, errMigrating
}

// addServer makes the server to which a proxy sends a lock a part of the shard, if it is none yet.
func (r *Recovery) addServer(ctx context.Context, s *shard, homes []location, name string) (*Precondition, error) {
	added := r.newMemory(r.node.Lock(name))
	seen, err := r.keeper(Ordinary, added, homes[0]).read(ctx)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	known := slices.ContainsFunc(s.memories, func(m *memory) bool {
		same, _ := seen.compare(m.tracker.Remembered())
		return same || seen.blind()
	})
	if !known {
		s.memories = append(slices.Clip(s.memories), added)
	}
	s.mu.Unlock()
	return r.check(ctx, Ordinary, s, homes)
}
