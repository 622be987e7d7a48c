package fleets

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/shardboard"
)

const (
	members = 20
	ttl     = 15 * time.Second
)

// BenchmarkSpread has the 20th member of a group join, and then the oldest leave.
func BenchmarkSpread(b *testing.B) {
	for _, store := range stores {
		for _, shards := range []int{100, 1000, 10_000} {
			b.Run(fmt.Sprintf("%s/shards=%d", store.name, shards), func(b *testing.B) {
				url, addr := store.start(b)
				g := &group{B: b, shards: shardboard.Shards(0, shards), leaves: map[string]func() error{}}
				for range members - 1 {
					g.join(open(b, url))
				}
				g.awaitEven()
				var joins, leaves change
				for b.Loop() {
					joiner := open(b, url)
					joins.measure(g, func() { g.join(joiner) })
					leaves.measure(g, g.dropOldest)
					time.Sleep(170 * time.Millisecond) // so that changes meet the members' polls at different times
				}
				joins.report(b, "join")
				leaves.report(b, "leave")

				proxy := rig.NewProxy(b, addr)
				g.join(open(b, strings.ReplaceAll(url, addr, proxy.Addr)))
				g.awaitEven()
				time.Sleep(ttl / 3)
				before := proxy.RoundTrips()
				time.Sleep(ttl)
				b.ReportMetric(float64(proxy.RoundTrips()-before)/ttl.Seconds(), "settled-calls/s")
				b.ReportMetric(0, "ns/op")
			})
		}
	}
}

type group struct {
	*testing.B
	board  shardboard.Board
	shards []string
	joined int
	leaves map[string]func() error
}

func (g *group) join(locks *dibs.Client) {
	g.joined++
	member := fmt.Sprintf("%04d", g.joined)
	leave := g.board.Join(locks, member, g.shards)
	g.leaves[member] = leave
	g.Cleanup(func() { _ = leave() })
}

func (g *group) dropOldest() {
	oldest := slices.Min(slices.Collect(maps.Keys(g.leaves)))
	_ = g.leaves[oldest]()
	delete(g.leaves, oldest)
}

// awaitEven returns when the shards became even, once they have stayed where they are for a second.
func (g *group) awaitEven() (at time.Time) {
	for starts := -1; starts != g.board.Starts(); time.Sleep(time.Second) {
		rig.Eventually(g, "the shards are even", func() error { return g.board.Even(len(g.shards), slices.Collect(maps.Keys(g.leaves))...) })
		at, starts = time.Now(), g.board.Starts()
	}
	return at
}

// change is the worst of some joins, or of some leaves.
type change struct {
	took   time.Duration
	shares float64
}

func (c *change) measure(g *group, act func()) {
	began, starts := time.Now(), g.board.Starts()
	act()
	c.took = max(c.took, g.awaitEven().Sub(began))
	c.shares = max(c.shares, float64((g.board.Starts()-starts)*members)/float64(len(g.shards)))
}

func (c *change) report(b *testing.B, what string) {
	b.ReportMetric(c.took.Seconds(), "s/worst-"+what)
	b.ReportMetric(c.shares, "shares/worst-"+what)
}

// BenchmarkQueue has 16 clients take one name in turn, and compares their rate with that of plain calls.
func BenchmarkQueue(b *testing.B) {
	for _, store := range stores {
		b.Run(store.name, func(b *testing.B) {
			url, _ := store.start(b)
			clients := make([]*dibs.Client, 16)
			for i := range clients {
				clients[i] = open(b, url)
			}
			var plain, priority, weight float64
			for b.Loop() {
				plain += grants(b, clients)
				priority += grants(b, clients, dibs.WithPriority(1))
				weight += grants(b, clients, dibs.WithLimit(4), dibs.WithWeight(3))
			}
			b.ReportMetric(priority/plain, "priority/plain")
			b.ReportMetric(weight/plain, "weight/plain")
			b.ReportMetric(0, "ns/op")
		})
	}
}

func grants(b *testing.B, clients []*dibs.Client, opts ...dibs.Option) float64 {
	var count atomic.Int64
	var callers sync.WaitGroup
	began := time.Now()
	for _, c := range clients {
		callers.Go(func() {
			for time.Since(began) < time.Second/2 {
				if err := c.Do(b.Context(), "n", func(context.Context) error { count.Add(1); return nil }, opts...); err != nil {
					b.Error(err)
				}
			}
		})
	}
	callers.Wait()
	return float64(count.Load()) / time.Since(began).Seconds()
}
