package simulation

import (
	"context"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/caslock"
	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/memstore"
	"github.com/dibs/dibs/internal/testkit/memcas"
)

// One goroutine runs at a time, until it blocks. So nothing here needs a mutex.

const longestTTL = 20 * time.Second

// world is one seed's store and hosts. Each seed has a mixture of its own, since
// some states are reached only when other faults stay away.
type world struct {
	*testing.T
	judge
	forgetting
	began  time.Time
	counts map[string]int

	memory *memstore.Memory // the store, or else
	values *memcas.Store    // this one
	watch  bool
	rate   float64 // of the store's clock
	tick   time.Duration

	names     []string
	ttl       time.Duration
	faults    []string
	breaks    bool
	recipes   bool // calls have priorities and weights
	callsLeft int
	calmFrom  int // the number of calls that are left when faults stop
	running   sync.WaitGroup
}

var faultNames = []string{"outage", "lost replies", "flaky network", "slow network", "refusals", "pause", "crash", "close"}

func oneIn(n int) bool        { return rand.N(n) == 0 }
func pick[T any](from ...T) T { return from[rand.N(len(from))] }

// upTo returns whole milliseconds, and mostly few, so that events often coincide.
func upTo(most time.Duration) time.Duration {
	return time.Duration(rand.N(most.Milliseconds()>>rand.N(8)+1)) * time.Millisecond
}

func newWorld(t *testing.T, counts map[string]int) *world {
	w := &world{
		T: t, judge: newJudge(), began: time.Now(), counts: counts, rate: pick(0.9805, 1, 1.0195),
		names: []string{"a", "b", "c", "d", "e", "f"}[:1+rand.N(6)], ttl: pick(300*time.Millisecond, time.Second, 3*time.Second, longestTTL),
		faults: slices.DeleteFunc(slices.Clone(faultNames), func(string) bool { return oneIn(2) }), breaks: oneIn(3), callsLeft: 1500,
	}
	if oneIn(48) { // seldom, and with fewer calls, since each costs thirty times as much
		w.values, w.watch, w.tick, w.ttl, w.callsLeft = &memcas.Store{}, oneIn(2), pick(0, 0, time.Second), max(w.ttl, time.Second), 400
		w.recovery = pick(0, longestTTL)
	} else {
		w.memory = memstore.New()
		if oneIn(3) {
			w.recovery = pick(shortRecovery, longestTTL)
		}
	}
	if w.recipes = oneIn(4); w.recipes {
		w.callsLeft /= 3
	}
	w.calmFrom = w.callsLeft / 4
	return w
}

func (w *world) count(what string) { w.counts[what]++ }

func (w *world) log(format string, args ...any) {
	if *verbose {
		fmt.Printf("%9.3fs "+format+"\n", append([]any{time.Since(w.began).Seconds()}, args...)...)
	}
}

func (w *world) failf(format string, args ...any) {
	w.Helper()
	w.log("FAILED: "+format, args...)
	if !w.Failed() {
		w.Errorf("at %v: %s", time.Since(w.began), fmt.Sprintf(format, args...))
	}
	w.callsLeft = 0
}

// run starts the hosts, gives each its work, and checks the store once they are done.
func (w *world) run(work func(*host)) {
	w.log("caslock %v (watch %v, tick %v), rate %v, TTL %v, recovery %v, faults %q", w.values != nil, w.watch, w.tick, w.rate, w.ttl, w.recovery, w.faults)
	hosts := make([]*host, 2+rand.N(4))
	for i := range hosts {
		h := &host{world: w, number: i, latency: pick(0, 2*time.Millisecond, 8*time.Millisecond)}
		hosts[i] = h
		h.start()
		work(h)
		if len(w.faults) > 0 && !oneIn(4) {
			w.running.Go(h.suffer)
		}
	}
	if w.recovery > 0 {
		w.running.Go(w.forget)
	}
	stuck := time.AfterFunc(24*time.Hour, func() { panic("G2, G8: a call was never served") })
	w.running.Wait()
	for _, h := range hosts {
		_ = h.locks.Close()
	}
	w.wantNoClaims("of a client that closed without trouble", func(claim dibs.Claim) bool {
		return len(w.forgotAt) == 0 && slices.ContainsFunc(hosts, func(h *host) bool { return h.troubledUntil.IsZero() && h.id == driver.ClientOf(claim.ID) })
	})
	time.Sleep(maxLateness + 2*longestTTL)
	w.wantNoClaims("after every TTL", func(dibs.Claim) bool { return true })
	stuck.Stop()
}

func (w *world) wantNoClaims(when string, matter func(dibs.Claim) bool) {
	inspector := &host{world: w}
	inspector.start()
	defer inspector.locks.Close()
	for _, prefix := range []string{"", driver.OnceName(driver.HelperPrefix)} {
		for status, err := range inspector.locks.List(context.Background(), prefix) {
			if err != nil || slices.ContainsFunc(append(status.Holders, status.Waiters...), matter) {
				w.failf("G9: the store has a claim %s: %+v, %v", when, status, err)
			}
		}
	}
}

// host is where one process after another runs.
type host struct {
	*world
	*process
	number  int
	latency time.Duration
}

// process is one client, and the state of its network.
type process struct {
	on    *host
	id    string
	locks *dibs.Client
	mutex *sync.Mutex // the client's

	fault         string
	faultSince    time.Time
	troubledUntil time.Time // by when the last fault's effects were over
	pausedUntil   time.Time
	lines         map[string][]*waiter
}

func (h *host) start() {
	p := &process{on: h, lines: map[string][]*waiter{}}
	p.locks = dibs.New(driver.NewBackend(func(client driver.Listener) (driver.Driver, error) {
		p.id = client.ID()
		p.mutex = (*sync.Mutex)(reflect.ValueOf(client).FieldByName("mu").Addr().UnsafePointer())
		switch {
		case h.values == nil:
			store := h.memory.Attach(signals{client, p}, h.drift(h.recovery))
			h.introduce(store)
			return &link{store, p}, nil
		case h.watch:
			return driver.Attach(caslock.New(watchedValues{values{p}}, caslock.WithRecovery(h.recovery)), client)
		}
		return driver.Attach(caslock.New(values{p}, caslock.WithRecovery(h.recovery)), client)
	}), dibs.Option(core.WithPID(h.number+1))) // the real one would differ in a replay
	h.process = p
}

func (h *host) startCallers() {
	for range 1 + rand.N(5) {
		h.running.Go(h.work)
	}
}

func (h *host) work() {
	for pace := pick(0, 10*time.Millisecond, 200*time.Millisecond); h.callsLeft > 0; {
		h.callsLeft--
		time.Sleep(upTo(pace))
		h.call()
	}
}

// suffer has one fault follow another, until most calls are made.
func (h *host) suffer() {
	for {
		time.Sleep(upTo(8*time.Second) + 50*time.Millisecond)
		if h.callsLeft <= h.calmFrom {
			return
		}
		p, length := h.process, upTo(pick(time.Second, 2*h.ttl))
		p.fault, p.faultSince, p.troubledUntil = pick(h.faults...), time.Now(), time.Now().Add(length+2*driver.CallTimeout)
		h.count("fault " + p.fault)
		h.log("host %d: %s for %v", h.number, p.fault, length)
		switch p.fault {
		case "crash", "close":
			p.troubledUntil = time.Now().Add(24 * time.Hour)
			h.running.Go(func() { _ = p.locks.Close() })
			h.start()
			continue
		case "pause":
			h.notePause(p)
			p.mutex.Lock()
			p.pausedUntil = time.Now().Add(length)
			time.Sleep(length)
			p.mutex.Unlock()
		default:
			time.Sleep(length)
		}
		p.fault = ""
	}
}
