package drivertest

import (
	"context"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

var renewFaults = []fault{
	{"Renew only looks", "Driver_RenewGivesAFullTTL", "did not get its TTL", func(f *faulty) {
		f.renew = func(_ context.Context, reqs []driver.Request) (renewals []driver.Renewal) {
			for _, req := range reqs {
				renewals = append(renewals, driver.Renewal{Held: f.holds(req)})
			}
			return renewals
		}
	}},
	{"Renew revives a claim that was removed", "Driver_RenewAnswersForEachClaimAndRevivesNone", "and the claims", func(f *faulty) {
		f.editRenewal(func(req driver.Request, _ *driver.Renewal) { _, _ = f.Driver.Acquire(background, req) })
	}},
	{"Renew takes an expired claim for held", "Driver_AClaimThatIsNotRenewedExpiresForGood", "expired claim was renewed", func(f *faulty) {
		f.editRenewal(func(_ driver.Request, renewal *driver.Renewal) { renewal.Held = true })
	}},
	{"Renew takes a waiter for a holder", "Driver_RenewAnswersForEachClaimAndRevivesNone", "renewal 2", func(f *faulty) {
		f.editRenewal(func(req driver.Request, renewal *driver.Renewal) { renewal.Held = renewal.Held || f.waits(req) })
	}},
	{"Renew answers out of order", "Driver_RenewAnswersForEachClaimAndRevivesNone", "says held", func(f *faulty) {
		f.renew = func(ctx context.Context, reqs []driver.Request) []driver.Renewal {
			renewals := f.Driver.Renew(ctx, reqs)
			slices.Reverse(renewals)
			return renewals
		}
	}},
	{"Renew takes fewer than MaxRenewals", "Driver_RenewAnswersForEachClaimAndRevivesNone", "renewals for", func(f *faulty) {
		f.renew = func(ctx context.Context, reqs []driver.Request) []driver.Renewal {
			return f.Driver.Renew(ctx, reqs[:min(len(reqs), driver.MaxRenewals-1)])
		}
	}},
	{"Renew waits behind acquires", "G10_LeasesSurviveAFloodOfCalls", "lost", func(f *faulty) {
		lane := make(chan struct{}, 1)
		crawl := func() {
			lane <- struct{}{}
			time.Sleep(10 * time.Millisecond)
			<-lane
		}
		f.editAcquire(func(*driver.Request) { crawl() })
		f.renew = func(ctx context.Context, reqs []driver.Request) []driver.Renewal {
			crawl()
			return f.Driver.Renew(ctx, reqs)
		}
	}},
	{"a claim lives as long as its client", "G2_G3_G6_ACrashedHolderHearsFirstAndCannotTouchItsSuccessor", "deadline exceeded", func(f *faulty) {
		f.editAcquire(func(req *driver.Request) { req.TTL = 24 * time.Hour })
	}},
	{"Renew gives more than the TTL", "WithMaxHoldAHungWorkersLockIsFreeATTLLater", "busy", func(f *faulty) {
		f.editRenewal(func(req driver.Request, _ *driver.Renewal) { f.setTTL(req.Name, req.ID, 3*req.TTL) })
	}},
}

var releaseFaults = []fault{
	{"Release leaves a holder", "Driver_ReleaseRemovesItsOwnHolderAlone", "and the claims", func(f *faulty) {
		f.skipRelease(f.holds)
	}},
	{"Release leaves a place", "Driver_ReleaseRemovesAPlace", "and the claims", func(f *faulty) {
		f.skipRelease(f.waits)
	}},
	{"Release leaves a grant that was handed to a waiter", "Driver_ReleaseRemovesAGrantThatWasNeverCollected", "and the claims", func(f *faulty) {
		f.granted = func(handOff driver.HandOff) { f.seen.add(handOff.ID) }
		f.skipRelease(func(req driver.Request) bool { return f.seen.has(req.ID) })
	}},
	{"Release removes whoever holds the name", "Driver_ReleaseRemovesItsOwnHolderAlone", "has 0 holders", func(f *faulty) {
		f.editRelease(func(req *driver.Request) {
			for _, holder := range f.look(req.Name).Holders {
				req.ID = holder.ID
			}
		})
	}},
	{"Release hands nothing on", "TheStoreFollowsTheGrantRule", ", after:", func(f *faulty) {
		f.skipRelease(func(req driver.Request) bool { return f.setTTL(req.Name, req.ID, 0) })
	}},
	{"Release reports missing after its own resend", "Driver_ReleaseRemovesItsOwnHolderAlone", "reported missing", func(f *faulty) {
		f.editRelease(func(req *driver.Request) { _, _ = f.Driver.Release(background, *req) })
	}},
	{"Release never reports missing", "Break_IsReportedByARelease", "got error <nil>", func(f *faulty) {
		f.skipRelease(func(req driver.Request) bool { return !f.holds(req) })
	}},
	{"Release leaves no tombstone", "Driver_ATombstoneKeepsOutItsClaimAlone", "in spite of a tombstone", func(f *faulty) {
		f.editRelease(func(req *driver.Request) { req.InDoubt = false })
	}},
	{"Release leaves a tombstone only if the claim was missing", "Driver_ATombstoneKeepsOutItsClaimAlone", "in spite of a tombstone", func(f *faulty) {
		f.editRelease(func(req *driver.Request) { req.InDoubt = req.InDoubt && !f.holds(*req) })
	}},
	{"a tombstone does not keep its claim out of the queue", "Driver_ATombstoneKeepsOutItsClaimAlone", "and the claims", func(f *faulty) {
		f.editAcquire(func(req *driver.Request) {
			if req.Wait && len(f.look(req.Name).Holders) > 0 {
				req.ID = driver.NewID(f.ID())
			}
		})
	}},
	{"a tombstone keeps out every claim on the name", "Driver_ATombstoneKeepsOutItsClaimAlone", "was not granted", func(f *faulty) {
		f.editRelease(func(req *driver.Request) { f.seen.add(req.Name) })
		f.editReply(func(req driver.Request, reply *driver.Reply) { reply.Granted = reply.Granted && !f.seen.has(req.Name) })
	}},
	{"every Release leaves a tombstone", "Driver_APlainReleaseLeavesNoTombstone", "was not granted", func(f *faulty) {
		f.editRelease(func(req *driver.Request) { req.InDoubt = true })
	}},
	{"Release leaves an entry behind", "G9_IdleNamesCostNoStorage", "entries are left", func(f *faulty) {
		f.editRelease(func(req *driver.Request) { f.residue.add(req.ID) })
	}},
}
