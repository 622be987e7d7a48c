package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs/internal/testkit/rig"
)

// naming is which lock a call asks for.
type naming int

const (
	newNames naming = iota // one that was never seen
	ownName                // its goroutine's

	// Under these a call increments the name's counter in Redis.
	oneName   // the same as all others
	manyNames // the same as one goroutine of each other client
)

func (n naming) contended() bool { return n >= oneName }

// workload is who asks for which locks. Each call has a context of its own that
// can be cancelled, as a request's has.
type workload struct {
	clients, goroutines int // goroutines of each client
	names               naming
	delay               time.Duration // added to each round trip
}

var (
	solo   = workload{clients: 1, goroutines: 1}
	spread = workload{clients: 1, goroutines: 64}
	hot    = workload{clients: 4, goroutines: 16, names: oneName}
	fleet  = workload{clients: 16, goroutines: 1, names: oneName}
	many   = workload{clients: 4, goroutines: 16, names: manyNames}
)

func far(w workload) workload {
	w.delay = farAway
	return w
}

func reused(w workload) workload {
	w.names = ownName
	return w
}

// route leads to the store at the workload's distance.
func (w workload) route(t rig.T, s store) route {
	if w.delay == 0 {
		return direct
	}
	return s.proxied(t).delayed(w.delay).route
}

func (w workload) name(run string, goroutine, call int) string {
	switch w.names {
	case newNames:
		return run + strconv.Itoa(goroutine) + "-" + strconv.Itoa(call)
	case ownName:
		return run + strconv.Itoa(goroutine)
	case manyNames:
		return run + strconv.Itoa(goroutine/w.clients)
	}
	return run + "hot"
}

func newPrefix() string { return rand.Text()[:6] + "-" }

// result is one contender's figures.
type result struct {
	name       string
	rate       float64 // lock and unlock pairs a second
	p99, worst time.Duration
	cpu        time.Duration // of the server, for each pair
	failures   int
	lost       int // updates of the counter
}

// contest is one workload on one store.
type contest struct {
	workload
	store store
	work  *counter // only for contended names
}

func newContest(t rig.T, s store, w workload) contest {
	c := contest{workload: w, store: s}
	if w.names.contended() {
		c.work = newCounter(t)
	}
	return c
}

// runContest runs one contender after another, and prints their figures. The first is ours.
func runContest(t rig.T, s store, w workload, field []contender) {
	field = slices.DeleteFunc(field, func(c contender) bool { return !contenderFilter.matches(c.name) })
	if len(field) == 0 {
		t.Fatalf("-only matches no contender")
	}
	c := newContest(t, s, w)
	if s.warmUp > 0 {
		for _, who := range field {
			contest{workload: spread, store: s}.run(t, who, s.warmUp)
			c.run(t, who, s.warmUp/2)
		}
	}
	runs := make([][]result, len(field))
	for range *rounds {
		for i, who := range field {
			runs[i] = append(runs[i], c.run(t, who, *duration))
		}
	}
	var results []result
	for _, own := range runs {
		results = append(results, summary(own))
	}
	report(s.title, results)
}

func summary(runs []result) result {
	r := result{
		name:  runs[0].name,
		rate:  median(runs, func(r result) float64 { return r.rate }),
		p99:   median(runs, func(r result) time.Duration { return r.p99 }),
		worst: median(runs, func(r result) time.Duration { return r.worst }),
		cpu:   median(runs, func(r result) time.Duration { return r.cpu }),
	}
	for _, run := range runs {
		r.failures, r.lost = r.failures+run.failures, r.lost+run.lost
	}
	return r
}

func median[E any, T cmp.Ordered](items []E, figure func(E) T) T {
	figures := make([]T, len(items))
	for i, item := range items {
		figures[i] = figure(item)
	}
	slices.Sort(figures)
	return figures[len(figures)/2]
}

func itself(d time.Duration) time.Duration { return d }

const (
	// leadIn comes before each run and does not count: pools fill, and the queue forms. A short run has a shorter one.
	leadIn = 200 * time.Millisecond

	// stallTimeout bounds a run whose contender has stalled.
	stallTimeout = 5 * time.Second
)

// run gives a contender new clients, and closes them afterwards.
func (c contest) run(t rig.T, who contender, length time.Duration) (r result) {
	check(t, within(func(t rig.T) {
		prefix := newPrefix()
		locks := make([]lockFunc, c.clients)
		for i := range locks {
			locks[i] = who.connect(t)
			check(t, locks[i](background, prefix+"warm-up", func() {}))
		}
		var failure error
		r, failure = c.race(t, locks, prefix, length)
		r.name = who.name
		if (who.ours() || who.name == bareFairLock) && r.failures+r.lost > 0 {
			t.Fatalf("%s lost %d updates and failed %d times: %v", who.name, r.lost, r.failures, failure)
		}
	}))
	return r
}

// race also returns one of the failures.
func (c contest) race(t rig.T, locks []lockFunc, prefix string, length time.Duration) (result, error) {
	work, lost := func(string) {}, func() int { return 0 }
	if c.work != nil {
		work, lost = c.work.open(t, c.delay)
	}
	var failures, inTime atomic.Int64
	var workers sync.WaitGroup
	waits, errs := make([][]time.Duration, c.clients*c.goroutines), make([]error, c.clients*c.goroutines)
	start := time.Now().Add(min(leadIn, length/2))
	end := start.Add(length)
	for i := range waits {
		workers.Go(func() {
			running, stop := context.WithCancel(background)
			defer stop()
			defer time.AfterFunc(leadIn+length+stallTimeout, stop).Stop()
			asked, name := time.Now(), ""
			inside := func() {
				if now := time.Now(); now.After(start) {
					waits[i] = append(waits[i], now.Sub(asked))
				}
				work(name)
			}
			for call := 0; asked.Before(end); call++ {
				ctx, cancel := context.WithCancel(running)
				name = c.name(prefix, i, call)
				err := locks[i%len(locks)](ctx, name, inside)
				cancel()
				asked = time.Now()
				if err != nil {
					errs[i] = cmp.Or(errs[i], err)
					failures.Add(1)
				} else if asked.After(start) && asked.Before(end) {
					inTime.Add(1)
				}
			}
		})
	}
	time.Sleep(time.Until(start))
	cpuBefore := c.store.cpu()
	workers.Wait()

	r := result{rate: float64(inTime.Load()) / length.Seconds(), failures: int(failures.Load()), lost: lost()}
	if all := slices.Concat(waits...); len(all) > 0 {
		slices.Sort(all)
		r.p99, r.worst, r.cpu = all[len(all)*99/100], all[len(all)-1], (c.store.cpu()-cpuBefore)/time.Duration(len(all))
	}
	return r, cmp.Or(errs...)
}
