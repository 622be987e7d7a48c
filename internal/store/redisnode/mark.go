package redisnode

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs/internal/driver/lockstate"
	"github.com/dibs/dibs/internal/store/recovery"
)

var (
	observeScript = loadScript("primary", "process", "observe")
	swapScript    = loadScript("swap")
)

// memory is what a client remembers of one primary and its successors.
type memory struct {
	tracker *recovery.Tracker
	route   string // a key that leads to it through a proxy; empty for the mark's own

	disconnects atomic.Int64 // the watcher's count at the last check

	mu        sync.Mutex
	evictions evictions
}

// location is where a mark is kept.
type location struct {
	server *server
	addr   string // empty unless it is in a cluster
	slot   Slot
	layout layout

	inherits bool // a check also takes over the recoveries of shards that new slots may have come from
}

// markKeeper is the recovery.Server of one check.
type markKeeper struct {
	*Recovery
	location
	purpose      Purpose
	memory       *memory
	disconnected bool

	last reading
}

func (r *Recovery) keeper(purpose Purpose, m *memory, home location) *markKeeper {
	if m.route != "" && r.node.sharded {
		home.slot = slotOf(m.route)
	}
	return &markKeeper{Recovery: r, location: home, purpose: purpose, memory: m}
}

func (k *markKeeper) markKey() string { return k.node.Counter(k.slot, "mark") }
func (k *markKeeper) noteKey() string { return k.node.Counter(k.slot, "evictions") }

func (k *markKeeper) Observe(ctx context.Context) (lockstate.Observation, error) {
	remembered, readAt := k.memory.tracker.Remembered(), time.Now()
	var err error
	if k.last, err = k.read(ctx); err != nil {
		return lockstate.Observation{}, err
	}
	stored, err := recovery.Decode(k.last.mark)
	if err != nil {
		return lockstate.Observation{}, err
	}
	// A mark that another shard wrote has moved here with its slot. It says nothing of this
	// shard's incarnation, unless all locks are in that one slot and moved with it.
	if writer := factsOf(stored).Get(factShard); writer != k.addr && k.layout.primaries()[writer] && !k.node.oneSlot() {
		stored = lockstate.Mark{Until: stored.Until}
	}
	seen := interpretation{
		reading: k.last, stored: stored, remembered: remembered,
		recovery: k.time, replicas: k.node.Replicas, placement: k.placement(), fsync: k.fsync(ctx), disconnected: k.disconnected,
	}.observation()
	if before := factsOf(stored); seen.Incarnation != stored.Incarnation && !seen.Intact && k.last.succeeds(before) {
		seen.Intact = k.handedOver(ctx, before.Get(factRun))
	}
	if end := k.inheritedRecovery(ctx, readAt, factsOf(stored), factsOf(remembered)); end.After(seen.Mark.Until) {
		seen.Mark.Until = end.Truncate(time.Millisecond)
	}
	return seen, nil
}

func (k *markKeeper) SwapMark(ctx context.Context, _ lockstate.Observation, next lockstate.Mark) (bool, error) {
	text := recovery.Encode(next)
	swapped, err := k.swap(ctx, k.markKey(), k.last.mark, text)
	if swapped {
		k.last.mark = text
	}
	return swapped, err
}

// fsync returns appendfsync, if that can make a restart lossless and CONFIG tells it.
func (k *markKeeper) fsync(ctx context.Context) string {
	if k.last.info["aof_enabled"] != "1" || !k.last.info.alone() {
		return ""
	}
	var settings map[string]string
	k.config.try(func() error {
		return k.server.use(ctx, k.purpose, func(ctx context.Context, client redis.UniversalClient) (err error) {
			settings, err = client.ConfigGet(ctx, "*appendfsync*").Result()
			return err
		})
	})
	if settings["no-appendfsync-on-rewrite"] == "yes" {
		return "no"
	}
	return settings["appendfsync"]
}

// read leaves out a process ID that changes twice in three runs. Such a server has a new
// interpreter for each script, and would seem to restart for ever.
func (k *markKeeper) read(ctx context.Context) (reading, error) {
	last := factsOf(k.memory.tracker.Remembered()).Get(factProcess)
	for range 3 {
		r, err := k.readOnce(ctx)
		if k.processVaries.Load() {
			r.process = ""
		}
		if err != nil || r.info.history() != "" || r.process == "" || r.process == last {
			return r, err
		}
		last = r.process
	}
	k.processVaries.Store(true)
	return k.read(ctx)
}

func (k *markKeeper) readOnce(ctx context.Context) (r reading, err error) {
	var parts []any
	if k.node.NoScripts {
		parts, err = k.readWithoutScript(ctx)
	} else {
		call := k.run(ctx, observeScript, []string{k.markKey(), k.noteKey()})
		parts, err = call.Reply, call.Err
	}
	if err != nil {
		return r, err
	}
	if len(parts) != 5 {
		return r, Unexpected(parts)
	}
	r.mark, _ = parts[0].(string)
	r.note, _ = parts[1].(string)
	r.process, _ = parts[4].(string)
	text, _ := parts[3].(string)
	r.info = parseInfo(text)
	r.now, err = ParseTime(parts[2])
	return r, err
}

// readWithoutScript returns what observe.lua would.
func (k *markKeeper) readWithoutScript(ctx context.Context) (parts []any, _ error) {
	err := k.transact(ctx, func(s *Session) error {
		values, more, err := s.Watch(nil, []string{k.markKey(), k.noteKey()}, Command{"time"}, Command{"info"})
		if err != nil {
			return err
		}
		parts = []any{values[0], values[1], more[0].Val(), more[1].Val(), ""}
		if err := more[1].Err(); unanswered(err) {
			return err
		}
		return more[0].Err()
	})
	return parts, err
}

// swap sets a key, unless it no longer holds what was read.
func (k *markKeeper) swap(ctx context.Context, key, read, value string) (swapped bool, _ error) {
	if !k.node.NoScripts {
		return k.run(ctx, swapScript, []string{key, k.node.unusedKey(k.slot)}, read, value).Flag(0)
	}
	err := RetryTransient(ctx, func() error {
		return k.transact(ctx, func(s *Session) error {
			values, _, err := s.Watch([]string{key}, nil)
			if err != nil || values[0] != read {
				return err
			}
			_, err = s.Commit(false, Command{"set", key, value})
			swapped = err == nil
			return err
		})
	})
	return swapped, err
}

// run and transact follow no redirection, which would lead to another shard.
func (k *markKeeper) run(ctx context.Context, script *Script, keys []string, args ...any) *Call {
	call := &Call{Script: script, Keys: append([]string{cmp.Or(k.memory.route, k.markKey())}, keys...), Args: args, Purpose: k.purpose}
	k.node.runOn(ctx, k.server, false, []*Call{call})
	call.Err = k.node.explain(call.Err)
	return call
}

func (k *markKeeper) transact(ctx context.Context, work func(*Session) error) error {
	return k.node.explain(k.server.use(ctx, k.purpose, func(ctx context.Context, client redis.UniversalClient) error {
		return k.node.session(ctx, client, k.slot, false, work)
	}))
}
