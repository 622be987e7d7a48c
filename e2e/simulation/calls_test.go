package simulation

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/peek"
)

var errOnPurpose = errors.New("the work failed on purpose")

// call is one use of a client, with random terms.
type call struct {
	*world
	*process
	terms
	began time.Time
	ttl   time.Duration
	opts  []dibs.Option
	ids   []string // of the claims that it has held

	priority *int // if it has one

	boundedWait, mayLapse bool
}

func (h *host) call() {
	c := &call{world: h.world, process: h.process, terms: terms{mode: dibs.Exclusive}, began: time.Now(), ttl: h.ttl}
	ctx, cancel := bg, context.CancelFunc(func() {})
	switch rand.N(16) {
	case 0:
		ctx, cancel = context.WithCancel(ctx)
		defer time.AfterFunc(upTo(time.Second), cancel).Stop()
	case 1:
		ctx, cancel = context.WithTimeout(ctx, upTo(2*time.Second))
	case 2:
		c.opts, c.boundedWait = append(c.opts, dibs.WithWait(upTo(time.Second))), true
	case 3:
		c.opts, c.mayLapse = append(c.opts, pick(dibs.WithoutRenewal(), dibs.WithMaxHold(50*time.Millisecond))), true
	case 4:
		c.ttl = pick(time.Second, longestTTL)
	}
	defer cancel()
	c.opts = append(c.opts, dibs.WithTTL(c.ttl))
	if h.recipes && oneIn(2) {
		c.priority = new(rand.N(3))
		c.opts = append(c.opts, dibs.WithPriority(*c.priority))
		c.count("priorities")
	}

	job := (*call).exclusive
	if oneIn(3) {
		job = pick((*call).several, (*call).several, (*call).several, (*call).anyOne, (*call).once, (*call).oncePer, (*call).detach, (*call).useTicket, (*call).breakOne)
	}
	if h.recipes && oneIn(3) {
		job = (*call).heavy
	}
	err := job(c, ctx)
	if err != nil {
		c.log("host %d, a call of %v ago: %v", h.number, time.Since(c.began), err)
	}
	c.checkOutcome(ctx, err)
}

func (c *call) inAnyMode() {
	c.terms = pick(c.terms, c.terms, c.terms, terms{mode: dibs.Shared}, terms{mode: dibs.Shared}, terms{dibs.Permit, 2, 0}, terms{dibs.Permit, 2, 0}, terms{dibs.Permit, 3, 0})
	c.opts = append(c.opts, c.option())
}

func (c *call) heavy(ctx context.Context) error {
	name := pick(c.names...)
	c.terms = pick(terms{dibs.Permit, 4, rand.N(4)}, terms{dibs.Permit, 4, 2}, terms{dibs.Permit, 3, rand.N(3)})
	c.mayLapse = c.mayLapse || c.breaks
	c.count("weights")
	return c.locks.Do(ctx, name, func(ctx context.Context) error { return c.use(ctx, name) }, append(c.opts, c.option(), dibs.WithWeight(1+c.extra))...)
}

func (c *call) hold(lease *dibs.Lease) {
	c.ids = append(c.ids, peek.ID(lease))
	c.enter(lease)
}

// use works under locks, heedless of whether they last.
func (c *call) use(ctx context.Context, names ...string) error {
	for _, name := range names {
		c.hold(dibs.FromContext(ctx, name))
	}
	lease := dibs.FromContext(ctx, names[0])
	switch rand.N(64) {
	case 0:
		time.Sleep(upTo(2 * c.ttl))
	case 1, 2, 3, 4, 5, 6, 7, 8:
		time.Sleep(upTo(100 * time.Millisecond))
	case 9:
		_ = lease.Extend(ctx) // the checks hold whatever becomes of it
	case 10:
		if _, once := driver.SplitOnce(names[0]); !once {
			c.reenter(ctx, lease)
		}
	}
	c.checkHeard(ctx, lease)
	return nil
}

func (c *call) reenter(ctx context.Context, outer *dibs.Lease) {
	inner, err := c.locks.TryAcquire(ctx, outer.Name(), c.option())
	if time.Now().Before(outer.ValidUntil()) && ctx.Err() == nil && (err != nil || inner.Token() != outer.Token()) {
		c.failf("G4: a valid lease on %q was not re-entered: %v", outer.Name(), err)
	}
	if err == nil {
		_ = inner.Release(ctx) // a loss shows in the outer one too
	}
}

func (c *call) exclusive(ctx context.Context) error {
	name, own, lines := pick(c.names...), &waiter{c.began, c.process, c.priority}, c.lines
	if c.priority != nil {
		lines = c.candidates
	}
	leave := func() { lines[name] = slices.DeleteFunc(lines[name], func(w *waiter) bool { return w == own }) }
	defer leave()
	if ctx == bg && !c.boundedWait && !c.mayLapse {
		lines[name] = append(lines[name], own)
	}
	return c.locks.Do(ctx, name, func(ctx context.Context) error {
		leave()
		if !c.boundedWait {
			c.checkOrder(name)
		}
		if c.priority != nil && ctx.Err() == nil {
			c.checkPriority(name)
		}
		return c.use(ctx, name)
	}, c.opts...)
}

func (c *call) someNames() []string {
	names := slices.Clone(c.names)
	rand.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	return names[:min(1+rand.N(3), len(names))]
}

func (c *call) several(ctx context.Context) error {
	c.inAnyMode()
	names := c.someNames()
	c.mayLapse = c.mayLapse || c.breaks && len(names) > 1 // one may be broken before the work shows its ID
	return c.locks.DoAll(ctx, names, func(ctx context.Context) error { return c.use(ctx, names...) }, c.opts...)
}

func (c *call) anyOne(ctx context.Context) error {
	return c.locks.DoAny(ctx, c.someNames(), func(ctx context.Context, name string) error { return c.use(ctx, name) }, c.opts...)
}

func (c *call) once(ctx context.Context) error {
	key := strconv.FormatInt(time.Now().Unix()-rand.Int64N(3), 10)
	_, wasDone := c.results[key]
	result, err := c.locks.Once(ctx, key, 48*time.Hour, func(ctx context.Context) ([]byte, error) {
		if wasDone && !c.forgotSince(c.began) {
			c.failf("the key %s runs again", key)
		}
		_ = c.use(ctx, driver.OnceName(key))
		if oneIn(8) {
			return nil, errOnPurpose
		}
		return strconv.AppendUint(nil, rand.Uint64(), 36), nil
	}, c.opts...)
	if err != nil || c.forgotSince(c.began) {
		return err
	}
	if earlier, seen := c.results[key]; seen && earlier != string(result.Value) {
		c.failf("the key %s has the results %s and %s", key, earlier, result.Value)
	}
	c.results[key] = string(result.Value)
	return nil
}

func (c *call) oncePer(ctx context.Context) error {
	var period time.Time
	ran, err := c.locks.OncePer(ctx, "tick", time.Second, func(ctx context.Context, start time.Time) error {
		period = start.UTC()
		if c.use(ctx, driver.OnceName("tick")) != nil || oneIn(8) {
			return errOnPurpose
		}
		return nil
	}, c.opts...)
	if ran && err == nil && !c.forgotSince(c.began) {
		c.count("periods")
		if c.periods[period] {
			c.failf("the period of %v has two successes", period)
		}
		c.periods[period] = true
	}
	return err
}

// ticket is a detached lock. Any number of calls may try to use it.
type ticket struct {
	dibs.Ticket
	*hold
	spent bool
}

// keptFor is G1's margin for a clock that drifts.
func keptFor(sent time.Time, length time.Duration) time.Time { return sent.Add(length * 98 / 100) }

func (c *call) detach(ctx context.Context) error {
	c.inAnyMode()
	lease, err := c.locks.Acquire(ctx, pick(c.names...), c.opts...)
	if err != nil {
		return err
	}
	defer lease.Release(bg)
	c.hold(lease)
	sent, length := time.Now(), 100*time.Millisecond+upTo(2*time.Second)
	text, err := lease.Detach(ctx, length)
	if text != "" {
		t := &ticket{Ticket: text, hold: &hold{terms: c.terms, id: first(core.ParseTicket(string(text)))[0].ID}}
		c.broken[t.id] = c.broken[t.id] || c.broken[peek.ID(lease)] && c.forgotSince(c.began) // a recovery can undo a break
		c.tickets = append(c.tickets[max(len(c.tickets)-2, 0):], t)
		if err == nil && !c.forgotSince(sent) {
			t.until = keptFor(sent, length)
			c.log("host %d detached %q as %s, for %v", c.on.number, lease.Name(), t.id, time.Until(t.until))
			c.admit(lease.Name(), t.hold)
		}
	}
	return err
}

func (c *call) useTicket(ctx context.Context) (err error) {
	if len(c.tickets) == 0 {
		return c.exclusive(ctx)
	}
	t := pick(c.tickets...)
	c.mayLapse, c.terms = true, t.terms
	if oneIn(4) {
		return c.locks.ExtendTicket(ctx, t.Ticket, 100*time.Millisecond+upTo(time.Second))
	}
	t.until = (time.Time{})
	if oneIn(3) {
		return c.locks.ReleaseTicket(ctx, t.Ticket)
	}
	lease, err := c.locks.Resume(ctx, t.Ticket, dibs.WithTTL(c.ttl))
	if err != nil {
		return err
	}
	c.count("tickets resumed")
	if t.spent && !c.forgotSince(c.began) {
		c.failf("a ticket for %q was resumed twice", lease.Name())
	}
	t.spent = !c.forgotSince(c.began)
	_ = c.use(lease.Context(), lease.Name())
	return lease.Release(bg)
}

func (c *call) breakOne(ctx context.Context) error {
	if !c.breaks {
		return c.exclusive(ctx)
	}
	status, err := c.locks.Inspect(ctx, pick(c.names...))
	if len(status.Holders) == 0 {
		return err
	}
	id := pick(status.Holders...).ID
	c.count("breaks")
	c.log("host %d breaks %s", c.on.number, id)
	c.broken[id], c.broken[driver.ClientOf(id)] = true, true
	_, err = c.locks.Break(ctx, status.Name, id)
	return err
}
