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

const (
	// modelTTL outlasts a run. No call asks for more, since a renewal need not shorten a lease.
	modelTTL = time.Hour

	// modelTTLStep divides the TTL of every transfer, and a run takes less than half of it.
	modelTTLStep = modelTTL / 4
)

var modelChecks = checks{
	"TheStoreFollowsTheGrantRule": func(w *world) {
		c := w.client()
		w.must(c.Do(w.ctx, "warm-up", nothing))
		w.together(8, func(seed int) error {
			run := modelRun{w: w, store: c.tap.Driver, name: "seed" + strconv.Itoa(seed), random: rand.New(rand.NewPCG(uint64(seed), 1))}
			var grants int64
			run.change.NextToken = func() int64 {
				grants++
				return grants
			}
			for range 120 {
				if err := cmp.Or(run.keepPlaces(), run.next()); err != nil {
					return fmt.Errorf("%s: %w, after:\n%s", run.name, err, run.history)
				}
			}
			return nil
		})
	},
}

// modelRun sends one random sequence of calls to a driver and to lockstate. A store
// without a queue gets only single attempts, since it promises its waiters no order.
type modelRun struct {
	w      *world
	store  driver.Driver
	name   string
	random *rand.Rand

	model        lockstate.State
	change       lockstate.Change
	claims       []driver.Request // the latest, whether or not they are still stored
	lastTransfer driver.Transfer
	formerIDs    []string // of holders that were transferred
	history      string
	beatAt       time.Time

	// The latest exclusive grant: its number in the model, and its token in the store.
	lastGrant, lastToken int64
}

// keepPlaces sends the heartbeats that a slow run needs. They change no claim's standing.
func (r *modelRun) keepPlaces() error {
	if r.w.Unordered || time.Since(r.beatAt) < driver.MaxPlaceTTL/5 {
		return nil
	}
	r.beatAt = time.Now()
	for _, c := range slices.Concat(r.model.Holders, r.model.Waiters) {
		req := r.requestOf(c)
		req.Wait = true
		r.model.Acquire(&r.change, req)
		if _, err := r.store.Acquire(r.w.ctx, req); err != nil {
			return err
		}
	}
	return nil
}

func (r *modelRun) requestOf(c lockstate.Claim) driver.Request {
	return driver.Request{Name: r.name, ID: c.ID, Mode: c.Mode, Limit: c.Limit, TTL: modelTTL, Owner: c.Owner, Renewed: true}
}

func (r *modelRun) newClaim() driver.Request {
	req := driver.Request{Name: r.name, Mode: driver.Exclusive, TTL: modelTTL, Wait: r.random.IntN(5) > 0 && !r.w.Unordered, Renewed: true}
	switch kind := r.random.IntN(4); {
	case kind == 0 && !r.w.NoShared:
		req.Mode = driver.Shared
	case kind > 1 && !r.w.NoPermits:
		req.Mode, req.Limit = driver.Permit, 1+r.random.IntN(4)
	}
	return r.withNewID(req)
}

// withNewID makes a claim on the terms of req, with an ID and an owner of its own.
func (r *modelRun) withNewID(req driver.Request) driver.Request {
	req.ID, req.Owner = driver.NewID(driver.NewClientID()), driver.Owner{Host: "h", PID: len(r.history)}
	r.claims = append(r.claims[max(0, len(r.claims)-8):], req)
	return req
}

// pick favours the holders, or the queue would only grow.
func (r *modelRun) pick() driver.Request {
	if len(r.model.Holders) > 0 && r.random.IntN(2) == 0 {
		return r.requestOf(r.model.Holders[r.random.IntN(len(r.model.Holders))])
	}
	return r.claims[r.random.IntN(len(r.claims))]
}

// next makes one random call, and then compares what is stored.
func (r *modelRun) next() error {
	choices := 14
	if r.w.NoTickets {
		choices = 11
	}
	canExpire := !r.w.SessionTTL && !r.w.CoarseClock
	var err error
	switch choice := r.random.IntN(choices); {
	case choice < 4 || len(r.claims) == 0:
		err = r.acquire("acquire", r.newClaim())
	case choice < 5:
		err = r.acquire("repeat", r.pick())
	case choice < 8:
		err = r.release(r.pick())
	case choice < 9:
		err = r.renew(r.pick())
	case choice < 10 || choice < 11 && !canExpire:
		err = r.breakLock(r.pick())
	case choice < 11:
		err = r.expire(r.pick())
	default:
		err = r.transfer(r.newTransfer())
	}
	if err != nil {
		return err
	}
	return r.withinLag(r.compare)
}

func (r *modelRun) note(call string, req driver.Request) {
	r.history += fmt.Sprintf("%s %s %s %d wait=%v ttl=%v\n", call, req.ID[:6], req.Mode, req.Limit, req.Wait, req.TTL)
}

// agree returns a call's error, or else the difference between the store's answer and the rule's.
func agree(got, want bool, err error) error {
	if err == nil && got != want {
		return fmt.Errorf("the store says %v, and the rule %v", got, want)
	}
	return err
}

// withinLag repeats try while it fails, for as long as the store may lag.
func (r *modelRun) withinLag(try func() error) error {
	for end := time.Now().Add(r.w.lag()); ; time.Sleep(10 * time.Millisecond) {
		last := !time.Now().Before(end)
		if err := try(); err == nil || last {
			return err
		}
	}
}

func (r *modelRun) acquire(call string, req driver.Request) error {
	if r.w.KeepsKeys && slices.Contains(r.formerIDs, req.ID) {
		return nil
	}
	r.note(call, req)
	want := r.model.Acquire(&r.change, req)
	var got driver.Reply
	// A quorum may refuse a free lock while a node is slow, but it may never grant a busy one.
	err := r.withinLag(func() (err error) {
		got, err = r.store.Acquire(r.w.ctx, req)
		if got.Granted {
			return err
		}
		return agree(false, want.Granted, err)
	})
	return r.compareReplies(got, want, err)
}

func (r *modelRun) release(req driver.Request) error {
	r.note("release", req)
	missing, err := r.store.Release(r.w.ctx, req)
	return agree(missing, r.model.Release(&r.change, req.ID), err)
}

func (r *modelRun) renew(req driver.Request) error {
	r.note("renew", req)
	var renewal driver.Renewal
	err := r.withinLag(func() error {
		renewal = r.store.Renew(r.w.ctx, []driver.Request{req})[0]
		return renewal.Err
	})
	return agree(renewal.Held, r.model.Renew(r.change.Now, req), err)
}

func (r *modelRun) breakLock(req driver.Request) error {
	r.note("break", req)
	broken, err := r.store.Break(r.w.ctx, r.name, req.ID)
	if err := agree(broken, r.model.Break(&r.change, req.ID), err); err != nil {
		return err
	}
	return r.releaseLost(req)
}

// expire lets one claim run out, by giving it a TTL of a millisecond. A single
// attempt by a newcomer then makes the store notice.
func (r *modelRun) expire(req driver.Request) error {
	// A hand-off is collected first: that may be a renewal, which never shortens.
	for _, req.TTL = range []time.Duration{req.TTL, time.Millisecond} {
		if err := r.acquire("expire", req); err != nil {
			return err
		}
	}
	time.Sleep(5 * time.Millisecond)
	r.change.Now = r.change.Now.Add(5 * time.Millisecond)
	newcomer := r.newClaim()
	newcomer.Wait = false
	if err := r.acquire("acquire", newcomer); err != nil {
		return err
	}
	return r.releaseLost(req)
}

// releaseLost releases a claim that has lost its lock, as its client would. On a quorum an
// earlier renewal may still put that claim back on a minority of the nodes. It compares
// first, so that the release cannot hide a claim that is still there.
func (r *modelRun) releaseLost(req driver.Request) error {
	if !r.w.Unordered {
		return nil
	}
	if err := r.withinLag(r.compare); err != nil {
		return err
	}
	_, err := r.store.Release(r.w.ctx, req)
	return err
}

// newTransfer is a change of ID, an extension, or a replay of the last of those. Its source
// is any recent claim, and so may be a waiter or be gone.
func (r *modelRun) newTransfer() driver.Transfer {
	t, kind := r.lastTransfer, r.random.IntN(4)
	// The run may have acquired the old ID anew, which no client does.
	sourceIsBack := t.From != t.ID && r.model.Holds(r.change.Now, t.From)
	if kind == 0 && t.ID != "" && !sourceIsBack {
		return t
	}
	from := r.pick()
	t = driver.Transfer{Request: from, From: from.ID, TakeOver: r.random.IntN(2) == 0}
	if kind > 1 {
		t.Request = r.withNewID(from)
	}
	t.TTL, t.Wait = modelTTL-modelTTLStep*time.Duration(r.random.IntN(4)), false
	r.lastTransfer = t
	return t
}

func (r *modelRun) transfer(t driver.Transfer) error {
	r.note(fmt.Sprintf("transfer takeOver=%v from %s to", t.TakeOver, t.From[:6]), t.Request)
	got, err := r.store.Transfer(r.w.ctx, t)
	if got.Granted && t.From != t.ID {
		r.formerIDs = append(r.formerIDs, t.From)
	}
	return r.compareReplies(got, r.model.Transfer(&r.change, t), err)
}

func (r *modelRun) compareReplies(got, want driver.Reply, err error) error {
	if err := agree(got.Granted, want.Granted, err); err != nil || !got.Granted {
		return err
	}
	return r.checkToken(driver.ClientToken(got.Token, got.Turn), want.Token)
}

// checkToken checks the store's token for the grant that has this number in the model,
// which is 0 unless the grant is exclusive.
func (r *modelRun) checkToken(token, grant int64) error {
	var right bool
	switch grant {
	case 0:
		right = token == 0
	case r.lastGrant: // a quorum votes on a new token when a holder asks again
		right = token == r.lastToken || token > r.lastToken && r.w.Unordered
	default:
		right = token > r.lastToken
	}
	if !right {
		return fmt.Errorf("grant %d has token %d, after grant %d had %d", grant, token, r.lastGrant, r.lastToken)
	}
	if grant != 0 {
		r.lastGrant, r.lastToken = grant, token
	}
	return nil
}

func (r *modelRun) compare() error {
	status, err := r.store.Inspect(r.w.ctx, r.name)
	if err != nil {
		return err
	}
	if got, want := r.summarise(status), r.summarise(r.model.Status(r.change.Now, r.name)); got != want {
		return fmt.Errorf("the store has %s, and the rule %s", got, want)
	}
	for _, holder := range status.Holders {
		// Only a lone holder can be exclusive, so the model's first stands for all.
		if err := r.checkToken(tokenOf(holder), r.model.Holders[0].Token); err != nil {
			return err
		}
	}
	return nil
}

func (r *modelRun) summarise(status driver.Status) string {
	describe := func(entries []driver.Entry) (lines []string) {
		for _, e := range entries {
			line := fmt.Sprint(e.ID[:6], " ", e.Mode, " ", e.Limit)
			if !r.w.NoTickets { // a transfer sets these
				line += fmt.Sprint(" of ", e.Owner.PID, " for ", e.Remaining.Round(modelTTLStep))
			}
			lines = append(lines, line)
		}
		return lines
	}
	holders := describe(status.Holders)
	slices.Sort(holders)
	return fmt.Sprintf("holders %q and waiters %q", holders, describe(status.Waiters))
}
