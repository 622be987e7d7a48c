package drivertest

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/driver/lockstate"
)

var modelChecks = checks{
	"TheStoreFollowsTheGrantRule": func(w *world) {
		c := w.client()
		w.must(c.Do(w.ctx, "warm-up", nothing))
		w.together(8, func(seed int) error {
			run := modelRun{w: w, store: c.tap.Driver, name: "seed" + strconv.Itoa(seed), random: rand.New(rand.NewPCG(uint64(seed), 1)), tokens: map[string]int64{}}
			run.change.NextToken = func() int64 { return 1 }
			for range 100 {
				if err := cmp.Or(run.keepPlaces(), run.next()); err != nil {
					return fmt.Errorf("%s: %w, after:\n%s", run.name, err, run.history)
				}
			}
			return nil
		})
	},
}

// modelRun sends one random sequence of calls to a driver and to lockstate.
type modelRun struct {
	w      *world
	store  driver.Driver
	name   string
	random *rand.Rand

	model     lockstate.State
	change    lockstate.Change
	claims    []driver.Request
	tokens    map[string]int64 // of the holders last seen
	lastToken int64
	history   string
	beatAt    time.Time
}

// keepPlaces sends the heartbeats that a slow run needs. They change no claim's standing.
func (r *modelRun) keepPlaces() error {
	if time.Since(r.beatAt) < driver.MaxPlaceTTL/5 {
		return nil
	}
	r.beatAt = time.Now()
	for _, c := range slices.Concat(r.model.Holders, r.model.Waiters) {
		req := driver.Request{Name: r.name, ID: c.ID, Mode: c.Mode, Limit: c.Limit, Owner: c.Owner, TTL: time.Hour, Wait: true, Renewed: true}
		if _, err := r.store.Acquire(r.w.ctx, req); err != nil {
			return err
		}
	}
	return nil
}

func (r *modelRun) newClaim() driver.Request {
	req := driver.Request{
		Name: r.name, ID: driver.NewID(driver.NewClientID()), Mode: driver.Exclusive, TTL: time.Hour,
		Owner: driver.Owner{Host: "h", PID: len(r.history)}, Wait: r.random.IntN(5) > 0, Renewed: true,
	}
	switch kind := r.random.IntN(4); {
	case kind == 0 && !r.w.NoShared:
		req.Mode = driver.Shared
	case kind > 1 && !r.w.NoPermits:
		req.Mode, req.Limit = driver.Permit, 1+r.random.IntN(4)
	}
	r.claims = append(r.claims[max(0, len(r.claims)-8):], req)
	return req
}

// pick favours the holders, or the queue would only grow.
func (r *modelRun) pick() driver.Request {
	if len(r.model.Holders) > 0 && r.random.IntN(2) == 0 {
		h := r.model.Holders[r.random.IntN(len(r.model.Holders))]
		return driver.Request{Name: r.name, ID: h.ID, Mode: h.Mode, Limit: h.Limit, TTL: time.Hour, Owner: h.Owner, Renewed: true}
	}
	return r.claims[r.random.IntN(len(r.claims))]
}

func (r *modelRun) next() error {
	ctx := r.w.ctx
	var call string
	var req driver.Request
	var got, want bool
	var err error
	switch choice := r.random.IntN(11); {
	case choice < 4 || len(r.claims) == 0:
		call, req = "acquire", r.newClaim()
		got, want, err = r.acquire(req)
	case choice < 5:
		call, req = "repeat", r.pick()
		got, want, err = r.acquire(req)
	case choice < 8:
		call, req = "release", r.pick()
		want = r.model.Release(&r.change, req.ID)
		got, err = r.store.Release(ctx, req)
	case choice < 9:
		call, req = "renew", r.pick()
		renewal := r.store.Renew(ctx, []driver.Request{req})[0]
		got, want, err = renewal.Held, r.model.Renew(r.change.Now, req), renewal.Err
	case choice < 10 || r.w.SessionTTL || r.w.CoarseClock: // a claim cannot be made to expire at will
		call, req = "break", r.pick()
		want = r.model.Break(&r.change, req.ID)
		got, err = r.store.Break(ctx, r.name, req.ID)
	default:
		call, req = "expire", r.pick()
		got, want, err = r.expire(req)
	}
	r.history += fmt.Sprintf("%s %s %s %d wait=%v\n", call, req.ID[:6], req.Mode, req.Limit, req.Wait)
	if err != nil {
		return err
	}
	if got != want {
		return fmt.Errorf("the store says %v, and the rule %v", got, want)
	}
	return r.compare()
}

func (r *modelRun) acquire(req driver.Request) (got, want bool, _ error) {
	reply, err := r.store.Acquire(r.w.ctx, req)
	return reply.Granted, r.model.Acquire(&r.change, req).Granted, err
}

// expire lets one claim run out, by giving it a TTL of a millisecond. A single
// attempt by a newcomer then makes the store notice.
func (r *modelRun) expire(req driver.Request) (got, want bool, err error) {
	// A hand-off is collected first: that may be a renewal, which never shortens.
	for _, req.TTL = range []time.Duration{req.TTL, time.Millisecond} {
		got, want, err = r.acquire(req)
		if got != want || err != nil {
			return got, want, err
		}
	}
	time.Sleep(5 * time.Millisecond)
	r.change.Now = r.change.Now.Add(5 * time.Millisecond)
	req = r.newClaim()
	req.Wait = false
	return r.acquire(req)
}

func (r *modelRun) compare() error {
	status, err := r.store.Inspect(r.w.ctx, r.name)
	if err != nil {
		return err
	}
	if got, want := summarise(status), summarise(r.model.Status(r.change.Now, r.name)); got != want {
		return fmt.Errorf("the store has %s, and the rule %s", got, want)
	}
	tokens := map[string]int64{}
	for _, h := range status.Holders {
		if known := r.tokens[h.ID]; h.Mode == driver.Exclusive && h.Token != known && h.Token <= r.lastToken || (h.Token == 0) != (h.Mode != driver.Exclusive) {
			return fmt.Errorf("a %s holder has token %d, after %d", h.Mode, h.Token, r.lastToken)
		}
		tokens[h.ID], r.lastToken = h.Token, max(r.lastToken, h.Token)
	}
	r.tokens = tokens
	return nil
}

func summarise(status driver.Status) string {
	describe := func(entries []driver.Entry) (lines []string) {
		for _, e := range entries {
			lines = append(lines, fmt.Sprint(e.ID[:6], " ", e.Mode, " ", e.Limit))
		}
		return lines
	}
	holders := describe(status.Holders)
	slices.Sort(holders)
	return fmt.Sprintf("holders %q and waiters %q", holders, describe(status.Waiters))
}
