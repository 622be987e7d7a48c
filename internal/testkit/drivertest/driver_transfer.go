package drivertest

import (
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// successor returns a transfer of from's lock to a new claim.
func (p *probe) successor(from driver.Request, ttl time.Duration) driver.Transfer {
	t := driver.Transfer{Request: from, From: from.ID}
	t.ID, t.TTL, t.Owner = driver.NewID(p.inbox.ID()), ttl, driver.Owner{Host: "successor", PID: 2}
	return t
}

// transfer returns the holder's token as a client would show it.
func (p *probe) transfer(t driver.Transfer, wantGranted bool) int64 {
	p.w.Helper()
	reply, err := p.Transfer(p.w.ctx, t)
	p.w.must(err)
	if reply.Granted != wantGranted {
		p.w.Fatalf("the transfer of %q says %v", t.Name, reply.Granted)
	}
	return driver.ClientToken(reply.Token, reply.Turn)
}

func tokenOf(holder driver.Entry) int64 { return driver.ClientToken(holder.Token, holder.Turn) }

var transferChecks = checks{
	"Driver_ATransferSwapsTheHolderAheadOfTheQueue": func(w *world) {
		p := w.probe()
		for _, first := range p.claimPerMode("") {
			token := driver.ClientToken(p.grant(first).Token, 0)
			waiter := p.queue(p.claim(first.Name))
			detached := p.successor(first, driver.MaxDetached)
			p.wantFullTTL(detached.Request, driver.MaxDetached, func() { p.transfer(detached, true) })
			if p.renew(first)[0] || !p.release(first) {
				w.Fatalf("the old ID still holds %q", first.Name)
			}
			p.wantClaims(first.Name, detached.Request, waiter)
			if kept := p.status(first.Name).Holders[0]; tokenOf(kept) != token || kept.Owner != first.Owner || kept.Limit != first.Limit {
				w.Fatalf("the detached holder is %+v", kept)
			}

			resume := p.successor(detached.Request, time.Minute)
			resume.TakeOver = true
			next := p.transfer(resume, true)
			if now := p.status(first.Name).Holders[0]; now.Owner != resume.Owner || tokenOf(now) != next || (next > token) != (first.Mode == driver.Exclusive) {
				w.Fatalf("after token %d the new holder has %d, and is %+v", token, next, now)
			}
			if !p.renew(resume.Request)[0] || p.release(resume.Request) {
				w.Fatalf("the new ID does not hold %q", first.Name)
			}
			p.wantClaims(first.Name, waiter)
		}
	},

	"Driver_ATransferCountsOnce": func(w *world) {
		p := w.probe()
		for _, first := range p.claimPerMode("") {
			t := p.successor(p.hold(first), time.Minute)
			t.TakeOver = true
			token := p.transfer(t, true)
			p.transfer(p.successor(first, time.Minute), false)

			inPlace := driver.Transfer{Request: t.Request, From: t.ID}
			inPlace.TTL = time.Hour
			p.wantFullTTL(t.Request, inPlace.TTL, func() { p.transfer(inPlace, true) })
			inPlace.TTL = t.TTL // an earlier extension that arrives late
			p.transfer(inPlace, true)
			if again := p.transfer(t, true); again != token || p.status(t.Name).Holders[0].Remaining <= t.TTL {
				w.Fatalf("the replay changed the holder of token %d to %+v", token, p.status(t.Name).Holders)
			}
			p.release(t.Request)
			p.transfer(t, false)
			p.wantClaims(t.Name)
		}
	},

	"Driver_G9_ATransferStopsAtATombstone": func(w *world) {
		p := w.probe()
		holder := p.hold(p.claim("n"))
		late := p.successor(holder, time.Hour)
		rollback := late.Request
		rollback.InDoubt = true
		w.unanswered.add(late.ID)
		p.release(rollback)
		p.transfer(late, false)
		p.wantClaims("n", holder)
	},
}
