package redisnode

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

// maxChecks bounds how often one call checks a server that keeps changing.
const maxChecks = 6

// Recovery keeps a Node from granting a lock that it may have forgotten (G13) or evicted.
type Recovery struct {
	node            *Node
	listener        driver.Listener
	time            time.Duration
	evictionAllowed bool

	processVaries atomic.Bool // process.lua gives another ID on each run, so it is of no use

	config, wait optional // the commands CONFIG and WAIT
	watchers     *background.Group
	open         context.Context

	checks singleflight.Group // by shard

	mu     sync.RWMutex
	shards map[string]*shard // by the primary's address, which is empty outside a cluster
}

// Recover turns on recoveries of this length. The backend has to make each call that may
// grant through WithPrecondition.
func (n *Node) Recover(listener driver.Listener, length time.Duration, evictionAllowed bool) *Recovery {
	r := &Recovery{node: n, listener: listener, time: length, evictionAllowed: evictionAllowed, shards: map[string]*shard{}}
	r.watchers, r.open = background.NewGroup()
	n.recovery = r
	return r
}

// RecoveryTime is how long a recovery lasts.
func (r *Recovery) RecoveryTime() time.Duration { return r.time }

// Precondition returns the outcome of the last check of a lock's shard, and does no I/O.
// From then on CheckIncarnation covers that shard.
func (r *Recovery) Precondition(name string) *Precondition {
	pre := r.lastPrecondition(name)
	if pre.evicting != nil && time.Since(pre.began) > settingsEvery {
		return notChecked // the sooner an eviction is seen, the sooner the refusal ends
	}
	return pre
}

func (r *Recovery) lastPrecondition(name string) *Precondition {
	if r.time == 0 {
		return NoPrecondition
	}
	if r.node.cluster == nil {
		return r.shard("", 0).pre.Load()
	}
	slot := r.node.Slot(name)
	if addr := r.node.cluster.knownOwner(slot); addr != "" {
		if pre := r.shard(addr, slot).pre.Load(); pre.slots.has(slot) {
			return pre
		}
	}
	return notChecked
}

// WithPrecondition calls try with the precondition of a lock's shard. While try's error is
// IsUnchecked, it checks the shard and calls try again. If the check fails, nothing was stored.
func (r *Recovery) WithPrecondition(name string, try func(*Precondition) error) error {
	pre := r.Precondition(name)
	err := try(pre)
	if !IsUnchecked(err) {
		return err
	}
	ctx, cancel := bounded(context.Background())
	defer cancel()
	for checks := 0; checks < maxChecks && ctx.Err() == nil; {
		// Callers that were refused together share one check.
		refused, checked := pre, false
		_, err, _ = r.checks.Do(r.node.Shard(name), func() (_ any, err error) {
			pre, err = r.recheck(ctx, name, refused)
			checked = true
			return nil, err
		})
		switch {
		case err != nil:
			return driver.NotSent(err)
		case checked:
			checks++
		default:
			pre = r.lastPrecondition(name)
		}
		err = try(pre)
		if !IsUnchecked(err) {
			return err
		}
	}
	return driver.NotSent(cmp.Or(ctx.Err(), errChanging))
}

var errChanging = errors.New("redis is another server each time that it is checked: connect to one primary")

// recheck returns a precondition in place of one that the lock's server refused.
func (r *Recovery) recheck(ctx context.Context, name string, refused *Precondition) (*Precondition, error) {
	if pre := r.Precondition(name); pre != notChecked && !pre.sameAs(refused) {
		return pre, nil
	}
	s, homes, err := r.locate(ctx, r.node.Slot(name))
	if err != nil {
		return nil, err
	}
	pre, err := r.check(ctx, Ordinary, s, homes)
	if err != nil || !pre.sameAs(refused) {
		return pre, err
	}

	// Nothing has changed, so the lock may be on another server than the mark.
	if r.node.sharded || len(pre.readings) > 1 || errors.Is(r.node.CheckWhole(ctx), ErrSpread) {
		return r.addServer(ctx, s, homes, name)
	}
	return pre, nil
}

// CheckIncarnation is driver.Recoverer's CheckIncarnation. In a cluster it covers the
// shards on which this client has taken or renewed a lock.
func (r *Recovery) CheckIncarnation(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, driver.CallTimeout)
	defer cancel()
	if r.node.cluster == nil {
		r.shard("", 0) // so that it is among the shards
	}
	r.mu.RLock()
	shards := slices.Collect(maps.Values(r.shards))
	r.mu.RUnlock()
	failures := make([]error, len(shards))
	for i, s := range shards {
		failures[i] = r.watch(s)
	}
	// While one shard is down the client calls this very often, so the shards that were
	// checked a moment ago are skipped.
	outage := cmp.Or(failures...) != nil
	background.Each(len(shards), len(shards), func(i int) {
		slot, moved := r.slotOf(shards[i])
		skip := outage && time.Since(shards[i].pre.Load().began) < redialIdle/4
		if moved || failures[i] == nil && !skip {
			_, failures[i] = r.checkSlot(ctx, Renewal(nil), slot)
		}
	})
	return cmp.Or(failures...)
}

// Check checks a lock's shard now, and returns Precondition.Err. It is for the rare call
// that cannot carry a precondition.
func (r *Recovery) Check(ctx context.Context, name string) error {
	if r.time == 0 {
		return nil
	}
	pre, err := r.checkSlot(ctx, Ordinary, r.node.Slot(name))
	if err != nil {
		return err
	}
	return pre.Err()
}

func (r *Recovery) checkSlot(ctx context.Context, purpose Purpose, slot Slot) (*Precondition, error) {
	s, homes, err := r.locate(ctx, slot)
	if err != nil {
		return nil, err
	}
	return r.check(ctx, purpose, s, homes)
}

// RestoreWith is driver.Recoverer's Restore. It checks each shard, and has restore put
// back that shard's holders.
func (r *Recovery) RestoreWith(ctx context.Context, holders []driver.Holder, restore func(context.Context, Purpose, *Precondition, []driver.Holder) []driver.Renewal) []driver.Renewal {
	reqs, tokens := make([]driver.Request, len(holders)), map[string]int64{}
	for i, holder := range holders {
		reqs[i], tokens[holder.ID] = holder.Request, holder.Token
	}
	return r.node.RenewByShard(ctx, reqs, func(ctx context.Context, purpose Purpose, reqs []driver.Request) []driver.Renewal {
		ctx, cancel := context.WithTimeout(ctx, driver.CallTimeout)
		defer cancel()
		pre, err := r.checkSlot(ctx, purpose, r.node.Slot(reqs[0].Name))
		if err != nil {
			return slices.Repeat([]driver.Renewal{{Err: err}}, len(reqs))
		}
		holders := make([]driver.Holder, len(reqs))
		for i, req := range reqs {
			holders[i] = driver.Holder{Request: req, Token: tokens[req.ID]}
		}
		return restore(ctx, purpose, pre, holders)
	})
}
