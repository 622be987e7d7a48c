package simulation

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/shardboard"
)

const (
	groupTick = 100 * time.Millisecond
	maxOrphan = 2 * time.Second // how long a shard's lock may be free
)

func init() { slog.SetDefault(slog.New(slog.DiscardHandler)) } // Spread logs outages

// group is a world in which each host is a member of one group, and comes and goes.
type group struct {
	*world
	lists      [][]string // from which a member picks as it joins
	members    []*member
	owners     map[string][]*member // by shard; several only where G13 allows that
	starts     int
	over       context.Context
	clients    map[string]*process  // of all members so far, by ID
	expiries   map[string]time.Time // of reports, by ID
	staleUntil time.Time            // till when a report may outlast its member's claims, as docs/fleets.md allows
}

type member struct {
	*process
	shards []string
	since  time.Time
}

func runGroup(w *world) {
	shards := 1 + rand.N(pick(4, 40))
	over, end := context.WithCancel(bg)
	g := &group{world: w, lists: [][]string{shardboard.Shards(0, shards)}, owners: map[string][]*member{}, over: over, clients: map[string]*process{}, expiries: map[string]time.Time{}}
	if oneIn(3) {
		g.lists = append(g.lists, shardboard.Shards(rand.N(shards), shards+rand.N(8)))
	}
	w.callsLeft, w.calmFrom, w.names = 600, 0, nil // each stands for a tick
	for _, shard := range slices.Concat(g.lists...) {
		w.names = append(w.names, shardboard.Group+"/"+shard)
	}
	w.running.Go(func() {
		defer end()
		g.watch()
		g.wantSettled()
	})
	w.run(func(h *host) {
		w.running.Go(func() {
			for over.Err() == nil {
				g.serve(h)
				time.Sleep(upTo(4*time.Second) + time.Millisecond)
			}
		})
	})
}

// serve is one membership.
func (g *group) serve(h *host) {
	m := &member{process: h.process, shards: pick(g.lists...), since: time.Now()}
	ctx, leave := context.WithCancel(g.over)
	defer leave()
	gone := func() {
		g.members = slices.DeleteFunc(g.members, func(other *member) bool { return other == m })
		if m.troubledUntil.After(time.Now()) && m.fault != "crash" {
			g.excuseUntil(time.Now().Add(driver.MaxPlaceTTL / 2)) // it may release its shards and not its report
		}
	}
	defer gone()
	defer time.AfterFunc(pick(upTo(30*time.Second), 20*time.Second, time.Hour), func() {
		if g.callsLeft > 0 {
			g.log("host %d leaves", h.number)
			gone()
			leave()
		}
	}).Stop()
	g.members = append(g.members, m)
	g.clients[m.id] = m.process
	g.count("members")
	g.log("host %d joins, with the shards from %s to %s", h.number, m.shards[0], m.shards[len(m.shards)-1])
	err := m.locks.Spread(ctx, shardboard.Group, m.shards, func(ctx context.Context, shard string) error {
		c := &call{world: g.world, process: m.process, terms: terms{mode: dibs.Exclusive}, began: m.since, ttl: g.ttl}
		c.hold(dibs.FromContext(ctx, shardboard.Group+"/"+shard))
		g.owners[shard] = append(g.owners[shard], m)
		g.starts++
		<-ctx.Done()
		g.log("host %d ends its work on %q: %v", h.number, shardboard.Group+"/"+shard, context.Cause(ctx))
		if errors.Is(context.Cause(ctx), dibs.ErrPreempted) {
			g.count("shards moved")
		} else if errors.Is(context.Cause(ctx), errRefused) {
			gone()
		}
		g.owners[shard] = slices.DeleteFunc(g.owners[shard], func(other *member) bool { return other == m })
		time.Sleep(upTo(time.Second))
		return nil
	}, dibs.WithTTL(g.ttl))
	if ctx.Err() == nil && (m.troubledUntil.Before(m.since) || !errors.Is(err, dibs.ErrClosed) && !errors.Is(err, errRefused)) {
		g.failf("Spread has returned: %v", err)
	}
}

// watch fails if a shard's lock stays free, while a member that lists it is well.
func (g *group) watch() {
	var store driver.Driver
	if g.memory != nil { // the times on caslock depend on its clock and its polling
		store = g.memory.Attach(driver.NopListener(driver.NewClientID()), 0)
	}
	for freeSince := map[string]time.Time{}; g.callsLeft > 0; time.Sleep(groupTick) {
		g.callsLeft--
		if store == nil {
			continue
		}
		var reports []driver.Entry
		for status := range store.List(bg, driver.OnceName(driver.HelperPrefix)) {
			reports = append(reports, status.Holders...)
		}
		for _, report := range reports {
			g.noteExpiry(report)
		}
		excused := time.Now().Before(g.staleUntil) || g.forgotSince(time.Now().Add(-g.recovery-g.ttl))
		for _, name := range g.names {
			status := first(store.Inspect(bg, name))
			if len(status.Holders)+len(status.Waiters) > 0 || freeSince[name].IsZero() || excused {
				freeSince[name] = time.Now()
			}
			since := time.Now().Add(-maxOrphan)
			if !freeSince[name].After(since) && slices.ContainsFunc(g.members, func(m *member) bool { return m.couldTake(name, since) }) {
				g.failf("the lock %q has been free for %v, and the reports are %v", name, time.Since(freeSince[name]), reports)
			}
		}
	}
}

// noteExpiry excuses a report whose request or renewal has reached the store after its process had ended, or was cut off.
func (g *group) noteExpiry(report driver.Entry) {
	expiry, p := time.Now().Add(report.Remaining), g.clients[driver.ClientOf(report.ID)]
	silent := slices.Contains([]string{"crash", "close", "outage"}, p.fault) && time.Since(p.faultSince) > groupTick
	if expiry.After(g.expiries[report.ID]) && silent {
		g.excuseUntil(expiry)
	}
	g.expiries[report.ID] = expiry
}

func (g *group) excuseUntil(end time.Time) {
	if end.After(g.staleUntil) {
		g.staleUntil = end
	}
}

func (m *member) couldTake(name string, since time.Time) bool {
	return m.since.Before(since) && m.troubledUntil.Before(since) && slices.Contains(m.shards, name[len(shardboard.Group)+1:])
}

// wantSettled is for when faults have stopped, and members stay.
func (g *group) wantSettled() {
	time.Sleep(maxLateness + 2*g.ttl + g.recovery + 10*time.Second)
	starts := g.starts
	time.Sleep(5 * time.Second)
	loads := map[*member]int{}
	for _, owners := range g.owners {
		for _, m := range owners {
			loads[m]++
		}
	}
	for _, m := range g.members {
		for _, shard := range m.shards {
			if owners := g.owners[shard]; len(owners) != 1 {
				g.failf("shard %s has %d owners in the end", shard, len(owners))
			} else if loads[owners[0]] > loads[m]+1 {
				g.failf("host %d has shard %s among %d, and host %d has %d", owners[0].on.number, shard, loads[owners[0]], m.on.number, loads[m])
			}
		}
	}
	if g.starts != starts {
		g.failf("%d shards have moved in a group that nothing disturbs", g.starts-starts)
	}
}
