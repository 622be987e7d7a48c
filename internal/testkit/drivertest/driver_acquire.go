package drivertest

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

var acquireChecks = checks{
	"Driver_AcquireGivesAHolderItsTokenAndAFullTTL": func(w *world) {
		p := w.probe()
		for _, req := range p.claimPerMode("") {
			first := p.grant(req)
			if (first.Token != 0) != (req.Mode == driver.Exclusive) || first.Token < 0 || first.Token >= 1<<(63-driver.TurnBits) {
				w.Fatalf("a %s grant has token %d", req.Mode, first.Token)
			}
			p.wantFullTTL(req, req.TTL, func() {
				// Without hand-offs a client learns of a grant only once, so a quorum may elect a higher token.
				if again := p.grant(req); again.Token < first.Token || again.Token > first.Token && !w.Unordered {
					w.Fatalf("the token changed from %d to %d", first.Token, again.Token)
				}
			})
			p.wantClaims(req.Name, req)
		}
	},

	"Driver_AnAttemptThatIsTurnedAwayStoresNothing": func(w *world) {
		p, rival := w.probe(), w.probe()
		for _, req := range p.claimPerMode("") {
			holder := rival.hold(rival.claim(req.Name))
			p.refusal(req)
			p.wantClaims(req.Name, holder)
		}
	},

	"Driver_ARefusedAcquireStoresNothing": func(w *world) {
		p := w.probe()
		for name, change := range map[string]func(*driver.Request){
			"shared":    func(req *driver.Request) { req.Mode = driver.Shared },
			"permit":    func(req *driver.Request) { req.Mode, req.Limit = driver.Permit, 2 },
			"unrenewed": func(req *driver.Request) { req.Renewed = false },
		} {
			req := p.claim(name)
			change(&req)
			if _, err := p.Acquire(w.ctx, req); driver.Refused(err) {
				p.wantClaims(name)
			}
		}
	},

	"Driver_ABusyReplyNamesAHolderThatCanBeBroken": func(w *world) {
		p, rival := w.probe(), w.probe()
		for _, wait := range []bool{false, true} {
			for _, holder := range rival.claimPerMode(strconv.FormatBool(wait)) {
				rival.hold(holder)
				req := p.claim(holder.Name)
				req.Wait = wait
				named := p.refusal(req).Holder
				if named == nil {
					continue
				}
				if named.ID != holder.ID || named.Mode != holder.Mode || named.Owner != holder.Owner {
					w.Fatalf("the reply names %+v, want %+v", *named, holder)
				}
				if broken, err := p.Break(w.ctx, holder.Name, named.ID); !broken {
					w.Fatalf("the holder that the reply names was not broken: %v", err)
				}
			}
		}
	},

	"Driver_AWaiterIsSignalledOrToldToPoll": func(w *world) {
		p, rival := w.probe(), w.probe()
		for way, free := range map[string]func(driver.Request){
			"release": func(holder driver.Request) { rival.release(holder) },
			"break": func(holder driver.Request) {
				_, err := rival.Break(w.ctx, holder.Name, holder.ID)
				w.must(err)
			},
		} {
			// A signal may be lost, and a driver may poll until it has subscribed.
			rounds, polls := 0, 0
			w.until("a waiter hears of a "+way, func() bool {
				rounds++
				holder := rival.hold(rival.claim(way + strconv.Itoa(rounds)))
				waiter := p.queue(p.claim(holder.Name))
				waiter.Sent = 1<<53 - 1
				retryIn := p.refusal(waiter).RetryIn
				timeout := 2 * time.Second
				if retryIn > 0 && retryIn <= 250*time.Millisecond {
					polls, timeout = polls+1, retryIn
				}
				free(holder)
				handOff, signalled := p.inbox.await(waiter.ID, timeout)
				if handOff != nil {
					if want := (driver.HandOff{ID: waiter.ID, Token: p.grant(waiter).Token, Sent: waiter.Sent}); *handOff != want {
						w.Fatalf("the hand-off is %+v, want %+v", *handOff, want)
					}
				}
				p.release(waiter)
				return signalled || polls >= 10
			})
		}
	},

	"Driver_AnAcquireThatNobodyWantsIsNotSent": func(w *world) {
		p := w.probe()
		ended, cancel := context.WithCancel(w.ctx)
		cancel()
		for _, wait := range []bool{false, true} { // the first is also the driver's first call
			for _, req := range p.claimPerMode(strconv.FormatBool(wait)) {
				req.Wait = wait
				if reply, err := p.Acquire(ended, req); !errors.Is(err, driver.ErrNotSent) || reply.Granted {
					w.Fatalf("got %+v and %v, want ErrNotSent", reply, err)
				}
				p.wantClaims(req.Name)
				p.hold(req)
			}
		}
	},
}

var placeChecks = checks{
	"Driver_AHeartbeatKeepsThePositionAndGivesAFullPlaceTTL": func(w *world) {
		p := w.probe()
		holder := p.hold(p.claim("n"))
		first, second := p.queue(p.claim("n")), p.queue(p.claim("n"))
		p.wantClaims("n", holder, first, second)
		p.wantFullTTL(first, driver.MaxPlaceTTL, func() { p.queue(first) })
		p.wantClaims("n", holder, first, second)
	},
}
