package drivertest

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
)

var releaseChecks = checks{
	"Driver_ReleaseRemovesAPlace": func(w *world) {
		p, rival := w.probe(), w.probe()
		for _, req := range p.claimPerMode("") {
			holder := rival.hold(rival.claim(req.Name))
			p.release(p.queue(req))
			rival.wantClaims(req.Name, holder)
		}
	},

	"Driver_ReleaseRemovesAGrantThatWasNeverCollected": func(w *world) {
		p, rival := w.probe(), w.probe()
		for _, req := range p.claimPerMode("") {
			holder := rival.hold(rival.claim(req.Name))
			req = p.queue(req)
			rival.release(holder)
			p.release(req)
			rival.wantClaims(req.Name)
		}
	},

	"Driver_ReleaseRemovesItsOwnHolderAlone": func(w *world) {
		p := w.probe()
		for _, req := range p.claimPerMode("") {
			unknown := p.hold(req)
			unknown.ID = driver.NewID(p.inbox.ID())
			p.release(unknown)
			p.wantClaims(req.Name, req)
			if p.release(req) {
				w.Fatalf("a %s holder was reported missing", req.Mode)
			}
			p.wantClaims(req.Name)
		}
	},

	"Driver_APlainReleaseLeavesNoTombstone": func(w *world) {
		p := w.probe()
		for _, req := range p.claimPerMode("") {
			p.release(req)
			p.release(p.hold(req))
			p.release(p.hold(req))
		}
		w.wantNoResidue()
	},

	"Driver_ATombstoneKeepsOutItsClaimAlone": func(w *world) {
		p, rival := w.probe(), w.probe()
		for _, arrived := range []bool{false, true} {
			for _, wait := range []bool{false, true} {
				for _, req := range p.claimPerMode(fmt.Sprint(arrived, wait)) {
					req.Wait = wait
					if arrived {
						p.hold(req)
					}
					inDoubt := req
					inDoubt.InDoubt = true
					p.release(inDoubt)
					late := func() {
						if reply, err := p.Acquire(w.ctx, req); reply.Granted {
							w.Fatalf("%q was granted in spite of a tombstone (%v)", req.Name, err)
						}
					}
					late()
					rival.wantClaims(req.Name)
					holder := rival.hold(rival.claim(req.Name))
					late()
					rival.wantClaims(req.Name, holder)
					rival.release(holder)
					late()
					p.release(p.hold(p.claim(req.Name)))
				}
			}
		}
		w.wantNow(rival.nothingListed)
	},
}

func (p *probe) nothingListed() error {
	if names := p.names(); len(names) > 0 {
		return fmt.Errorf("%q are listed", names)
	}
	return nil
}

var renewChecks = checks{
	"Driver_RenewGivesAFullTTL": func(w *world) {
		p := w.probe()
		for _, req := range p.claimPerMode("") {
			p.wantFullTTL(p.hold(req), req.TTL, func() {
				if !p.renew(req)[0] {
					w.Fatalf("a %s holder was not renewed", req.Mode)
				}
			})
		}
	},

	"Driver_RenewAnswersForEachClaimAndRevivesNone": func(w *world) {
		p := w.probe()
		holder, released, broken := p.hold(p.claim("held")), p.hold(p.claim("released")), p.hold(p.claim("broken"))
		waiter := p.queue(p.claim("held"))
		p.release(released)
		_, err := p.Break(w.ctx, broken.Name, broken.ID)
		w.must(err)
		reqs := []driver.Request{released, holder, waiter, broken}
		for len(reqs) < driver.MaxRenewals-1 {
			reqs = append(reqs, p.claim("unknown"+strconv.Itoa(len(reqs))))
		}
		reqs = append(reqs, p.hold(p.claim("last")))
		var renewals []driver.Renewal
		rig.Eventually(w, "all are answered", func() error { // so many may take a loaded machine over CallTimeout
			renewals = p.Renew(w.ctx, reqs)
			for _, renewal := range renewals {
				if renewal.Err != nil {
					return renewal.Err
				}
			}
			return nil
		})
		if len(renewals) != len(reqs) {
			w.Fatalf("%d renewals for %d claims", len(renewals), len(reqs))
		}
		for i, req := range reqs {
			if renewals[i].Held != (req == holder || req.Name == "last") {
				w.Fatalf("renewal %d, on %q, says held: %v", i, req.Name, renewals[i].Held)
			}
		}
		p.wantClaims("released")
		p.wantClaims("broken")
	},

	"Driver_AClaimThatIsNotRenewedExpiresForGood": func(w *world) {
		p := w.probe()
		claims := p.claimPerMode("")
		for i := range claims {
			claims[i].TTL = w.TTL
			waiter := p.claim(p.hold(claims[i]).Name)
			waiter.TTL, waiter.Wait = w.TTL, true
			p.ask(waiter)
		}
		time.Sleep(w.TTL + 20*time.Millisecond)
		w.wantExpired(p.nothingListed)
		for _, req := range claims {
			p.wantClaims(req.Name)
		}
		if slices.Contains(p.renew(claims...), true) {
			w.Fatal("an expired claim was renewed")
		}
		w.wantNow(p.nothingListed)
	},
}
