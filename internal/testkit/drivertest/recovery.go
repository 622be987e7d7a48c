package drivertest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/peek"
)

// Forgetful is an empty store of a test's own, and one way in which it forgets.
type Forgetful struct {
	// Backend is as in Store, and reaches the store after Forget too.
	Backend func(t *testing.T, recovery time.Duration) dibs.Backend

	// Snapshot makes what the store has now all that it will keep. It is nil for a
	// store that comes back empty.
	Snapshot func()

	// Forget restarts the store or fails it over, and returns once it answers.
	Forget func()

	// Recovery has to leave the holders time to return after a slow start: 4 s unless set.
	Recovery time.Duration

	ExclusiveOnly bool // no other mode, no queue and no tickets
}

// forgetting is a world in which the store forgets once.
type forgetting struct {
	*world
	Forgetful
	holder *client
	heard  atomic.Int64 // the events of recovery that the holder's observer got
}

// RunRecovery checks G13. Restarts are slow, so all its cases share one: each sets
// itself up, and returns what it does at the later stages.
func RunRecovery(t *testing.T, store Forgetful) {
	store.Recovery = cmp.Or(store.Recovery, 4*time.Second)
	f := &forgetting{Forgetful: store, world: newWorld(t, t, Harness{
		NoShared: store.ExclusiveOnly, NoPermits: store.ExclusiveOnly, NoTickets: store.ExclusiveOnly,
		NewStore: func(*testing.T) Store {
			return Store{Backend: func(t *testing.T, _ Route) dibs.Backend { return store.Backend(t, store.Recovery) }}
		},
	})}
	// No renewal falls due, so holders have to notice by themselves.
	f.holder = f.client(dibs.WithTTL(time.Hour), dibs.WithObserver(func(_ context.Context, event dibs.Event) {
		if event.Kind == dibs.EventRecovery {
			f.heard.Add(1)
		}
	}))
	f.must(f.holder.Do(f.ctx, "new", nothing))
	if f.heard.Load() > 0 {
		t.Fatal("a new store has a recovery")
	}

	cases := []stages{f.holdersKeepTheirLocks(), f.staleEntriesGiveWay(), f.aHolderFinishes(), f.restoreFollowsTheRule(), f.newcomersWait()}
	run := func(stage func(stages) func()) {
		for _, c := range cases {
			if do := stage(c); do != nil {
				do()
			}
		}
	}
	if store.Snapshot != nil {
		store.Snapshot()
	}
	run(func(c stages) func() { return c.forgotten })
	store.Forget()
	f.until("the holder hears of the recovery", func() bool { return f.heard.Load() > 0 })
	run(func(c stages) func() { return c.during })
	for _, c := range slices.Backward(cases) { // the newcomers wait for the end
		if c.after != nil {
			c.after()
		}
	}
}

// stages are the writes that the store will forget, and the checks during and after its recovery.
type stages struct{ forgotten, during, after func() }

func (f *forgetting) holdersKeepTheirLocks() stages {
	var leases []*dibs.Lease
	take := func(prefix string) {
		for mode, option := range f.modes() {
			leases = append(leases, f.acquire(f.holder, prefix+string(mode), option))
		}
	}
	take("kept-")
	return stages{
		forgotten: func() {
			take("forgotten-")
			leases = append(leases, f.acquire(f.holder, "unrenewed", dibs.WithoutRenewal(), dibs.WithLabel("as it was")))
		},
		after: func() {
			rival := f.client()
			for _, lease := range leases {
				f.wantBusy(rival, lease.Name())
				holders := f.inspect(rival, lease.Name()).Holders
				if len(holders) != 1 || holders[0].ID != peek.ID(lease) || holders[0].Token != lease.Token() {
					f.Fatalf("%q, with token %d, is back as %+v", lease.Name(), lease.Token(), holders)
				}
				if left := holders[0].Remaining; left < time.Until(lease.ValidUntil()) || left > time.Hour {
					f.Fatalf("%q is back for %v, and its lease is valid for %v", lease.Name(), left, time.Until(lease.ValidUntil()))
				}
				f.wantValid(lease)
				f.must(lease.Release(f.ctx))
				if next := f.acquire(rival, lease.Name()); next.Token() <= lease.Token() {
					f.Fatalf("%q has token %d after %d", lease.Name(), next.Token(), lease.Token())
				}
			}
		},
	}
}

// Each mode follows each other one, whose release is forgotten.
func (f *forgetting) staleEntriesGiveWay() stages {
	earlier := f.client(dibs.WithTTL(time.Hour))
	stale, options := map[*dibs.Lease]dibs.Option{}, f.modes()
	for before, option := range options {
		for after := range options {
			if before != after || before == dibs.Exclusive {
				stale[f.acquire(earlier, fmt.Sprintf("%s-then-%s", before, after), option)] = options[after]
			}
		}
	}
	var leases []*dibs.Lease
	return stages{
		forgotten: func() {
			for lease, option := range stale {
				f.must(lease.Release(f.ctx))
				leases = append(leases, f.acquire(f.holder, lease.Name(), option))
			}
		},
		after: func() {
			for _, lease := range leases {
				f.wantValid(lease)
				f.must(lease.Release(f.ctx))
				f.wantFree(earlier, lease.Name())
			}
		},
	}
}

func (f *forgetting) aHolderFinishes() stages {
	var released, detached *dibs.Lease
	var ticket dibs.Ticket
	running, finish, done := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	return stages{
		forgotten: func() {
			released, detached = f.acquire(f.holder, "released"), f.acquire(f.holder, "detached")
			go func() {
				_, err := f.holder.Once(f.ctx, "key", time.Hour, func(ctx context.Context) ([]byte, error) {
					close(running)
					select {
					case <-finish:
					case <-ctx.Done():
					}
					return []byte("result"), nil
				})
				done <- err
			}()
			receive(f.world, running)
		},
		during: func() {
			close(finish)
			f.must(released.Release(f.ctx))
			if !f.NoTickets {
				var err error
				ticket, err = detached.Detach(f.ctx, time.Hour)
				f.must(err)
			}
			f.must(receive(f.world, done))
		},
		after: func() {
			other := f.client()
			f.wantFree(other, "released")
			if result, _, err := other.Recall(f.ctx, "key"); string(result.Value) != "result" {
				f.Fatalf("the record is %q: %v", result.Value, err)
			}
			if !f.NoTickets {
				f.wantBusy(other, "detached")
				f.must(other.ReleaseTicket(f.ctx, ticket))
			}
		},
	}
}

// This case calls the driver directly, since the client's timing would hide the rule.
func (f *forgetting) restoreFollowsTheRule() stages {
	p := f.probe()
	restore := func(req driver.Request, token int64, want bool, what string) {
		f.Helper()
		result := p.Restore(f.ctx, []driver.Holder{{Request: req, Token: token}})[0]
		f.must(result.Err)
		if result.Held != want {
			f.Fatalf("Restore says %v for %s", result.Held, what)
		}
	}
	first, later, waiter := p.claim("restored"), p.claim("restored"), p.claim("restored")
	ahead := p.grant(p.claim("clock")).Token + time.Hour.Microseconds() // as from a server whose clock was ahead
	restore(first, ahead, false, "a claim, with no recovery")
	kept := p.claimPerMode("probed-")
	tokens := map[string]int64{}
	for _, req := range kept {
		tokens[req.ID] = p.grant(req).Token
	}
	return stages{
		during: func() {
			f.until("the driver has reconnected", func() bool { return p.Ping(f.ctx) == nil })
			if reply := p.ask(p.claim("free")); reply.Granted || reply.Recovery <= 0 {
				f.Fatalf("the reply in a recovery is %+v", reply)
			}
			restore(first, ahead-1, true, "a forgotten holder")
			restore(later, ahead, true, "a higher token")
			restore(later, ahead, true, "a replay")
			restore(first, ahead-1, false, "a lower token")
			for _, req := range kept {
				restore(req, tokens[req.ID], true, "a holder in "+string(req.Mode)+" mode")
				if age := p.status(req.Name).Holders[0].Age; age < 0 {
					f.Fatalf("a holder that was put back has the age %v", age)
				}
				for _, stale := range p.claimPerMode("") {
					stale.Name = req.Name
					if stale.Mode != req.Mode {
						restore(stale, map[driver.Mode]int64{driver.Exclusive: 1}[stale.Mode], false, "another mode, beside a holder that was put back")
					}
				}
			}
			if _, err := p.Break(f.ctx, later.Name, later.ID); !driver.IsRecovery(err) {
				f.Fatalf("Break in a recovery says %v", err)
			}
			waiter.Wait = true
			p.refusal(waiter)
			later.InDoubt = true
			p.release(later)
			restore(later, ahead, false, "a claim with a tombstone")
			if status := p.status(later.Name); len(status.Holders) > 0 || len(status.Waiters) == 0 && !f.ExclusiveOnly {
				f.Fatalf("a release in a recovery leaves %+v", status)
			}
		},
		after: func() {
			f.until("this client too has seen the end", func() bool { return p.ask(waiter).Recovery == 0 })
			if token := p.grant(waiter).Token; token <= ahead {
				f.Fatalf("the token %d follows the restored %d", token, ahead)
			}
			restore(p.claim("too-late"), ahead, false, "a claim, after the recovery")
		},
	}
}

func (f *forgetting) newcomersWait() stages {
	var tried, waited <-chan attempt
	return stages{
		during: func() {
			newcomer := f.client()
			tried = f.start(f.ctx, newcomer, "tried", dibs.WithWait(0))
			waited = f.start(f.ctx, newcomer, "waited")
			_, err := newcomer.take(f.ctx, "bounded", dibs.WithWait(time.Millisecond))
			f.wantErr(err, dibs.ErrUnavailable)
			if !driver.IsRecovery(err) {
				f.Fatalf("the error does not name the recovery: %v", err)
			}
		},
		after: func() {
			f.granted(tried)
			f.granted(waited)
		},
	}
}
