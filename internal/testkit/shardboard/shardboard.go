// Package shardboard notes which member of a group works on which shard.
package shardboard

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/dibs/dibs"
)

// Group is the name of the group.
const Group = "g"

// Shards returns the names from, and so on, up to but without to.
func Shards(from, to int) (names []string) {
	for i := from; i < to; i++ {
		names = append(names, strconv.Itoa(i))
	}
	return names
}

// Board is one group's work. The zero value is ready, and it is safe for concurrent use.
type Board struct {
	Linger time.Duration // how long work takes to end

	mu      sync.Mutex
	running map[string]*work // by shard
	starts  int
	fault   error
}

type work struct {
	member string
	lease  *dibs.Lease
}

// Join makes c a member, until leave is called. That returns Spread's error, and may be called again.
func (b *Board) Join(c *dibs.Client, member string, shards []string, opts ...dibs.Option) (leave func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() {
		done <- c.Spread(ctx, Group, shards, func(ctx context.Context, shard string) error {
			defer b.begin(shard, &work{member, dibs.FromContext(ctx, Group+"/"+shard)})()
			<-ctx.Done()
			time.Sleep(b.Linger)
			return nil
		}, opts...)
	}()
	return sync.OnceValue(func() error {
		cancel()
		return <-done
	})
}

func (b *Board) begin(shard string, w *work) (end func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if other := b.running[shard]; other != nil && (other.lease.ValidUntil().After(time.Now()) || context.Cause(other.lease.Context()) == context.Canceled) { //nolint:errorlint // as after a release
		b.fault = fmt.Errorf("%s has begun on shard %s while %s is at work on it", w.member, shard, other.member)
	}
	if b.running == nil {
		b.running = map[string]*work{}
	}
	b.running[shard] = w
	b.starts++
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.running[shard] == w {
			delete(b.running, shard)
		}
	}
}

// Starts returns how often work on a shard has begun.
func (b *Board) Starts() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.starts
}

// Owners returns the member that is at work on each shard.
func (b *Board) Owners() map[string]string {
	b.mu.Lock()
	defer b.mu.Unlock()
	owners := map[string]string{}
	for shard, w := range b.running {
		owners[shard] = w.member
	}
	return owners
}

// Overlap returns an error if two members have ever worked on one shard.
func (b *Board) Overlap() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.fault
}

// Even returns an error unless these members alone work on so many shards, evenly to within one.
func (b *Board) Even(shards int, members ...string) error {
	owners, loads := b.Owners(), map[string]int{}
	for _, member := range members {
		loads[member] = 0
	}
	for _, member := range owners {
		loads[member]++
	}
	counts := slices.Collect(maps.Values(loads))
	if len(owners) != shards || len(loads) != len(members) || slices.Max(counts)-slices.Min(counts) > 1 {
		return fmt.Errorf("%d of %d shards have an owner, and the loads of %v are %v", len(owners), shards, members, loads)
	}
	return b.Overlap()
}
