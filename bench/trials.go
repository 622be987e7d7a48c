package main

import (
	"context"
	"strconv"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// trial is a case cut down to one figure of dibs alone, for a comparison with a release.
type trial struct {
	unit string // more is better
	run  func(rig.T, store) float64

	// Optional:
	prepare func(rig.T, store) // sets the store up once, for all runs of both sides
	lengthy bool               // it gets half the rounds
}

// trials has a trial for each case except those without a rate: trips, held, outage and the growth suite.
var trials = map[string]trial{
	"solo": pairs(solo), "spread": pairs(spread), "hot": pairs(hot), "fleet": pairs(fleet), "many": pairs(many),
	"solo-far": pairs(far(solo)), "spread-far": pairs(far(spread)), "hot-far": pairs(far(hot)), "fleet-far": pairs(far(fleet)), "many-far": pairs(far(many)),
	"solo-reused": pairs(reused(solo)), "spread-reused": pairs(reused(spread)),
	"solo-hung": hung(pairs(solo)), "spread-hung": hung(pairs(spread)), "hot-hung": hung(pairs(hot)),
	"once": onces(spread), "once-solo": onces(solo),

	"shared":  {unit: "joins/s", run: joinRate, prepare: func(t rig.T, s store) { holdShared(t, openWarm(t, s.url), largeCrowd) }},
	"doall":   {unit: "names/s", run: doAllRate},
	"listing": {unit: "locks/s", run: listingRate, prepare: func(t rig.T, s store) { holdMany(t, s, countOr(trialListing)) }},
	"memory":  {unit: "leases/MB", run: leasesInAMegabyte},
	"waiters": {unit: "hand-offs/s", run: func(t rig.T, s store) float64 { return 1 / handOffCost(t, s.url, 1_000).Seconds() }},

	"flood": {unit: "successes/s", run: floodRate, lengthy: true},
	"crowd": {unit: "hand-offs/s", run: crowdRate, lengthy: true},
}

// A trial has fewer locks than its case, unless -count is given.
const trialListing, trialMemory = 5_000, 20_000

func pairs(w workload) trial {
	return trial{unit: "pairs/s", run: func(t rig.T, s store) float64 {
		return newContest(t, s, w).run(t, viaDibs("dibs", w.route(t, s)(s.url)), *duration).rate
	}}
}

func onces(w workload) trial {
	return trial{unit: "calls/s", run: func(t rig.T, s store) float64 { return newContest(t, s, w).run(t, viaOnce(s.url), *duration).rate }}
}

func hung(healthy trial) trial {
	healthy.prepare = func(t rig.T, s store) { s.hangNode(t) }
	return healthy
}

// rateOf repeats action for the length of a run, after one call that does not count.
func rateOf(action func(context.Context)) float64 {
	ctx, cancel := context.WithCancel(background)
	defer cancel()
	action(ctx)
	start, calls := time.Now(), 0
	for ; time.Since(start) < *duration; calls++ {
		action(ctx)
	}
	return float64(calls) / time.Since(start).Seconds()
}

func joinRate(t rig.T, s store) float64 {
	locks := openWarm(t, s.url)
	return rateOf(func(ctx context.Context) { check(t, locks.Do(ctx, heldName(largeCrowd), nothing, dibs.WithShared())) })
}

func doAllRate(t rig.T, s store) float64 {
	locks, names := openWarm(t, s.url), make([]string, countOr(1_000))
	return float64(len(names)) * rateOf(func(ctx context.Context) {
		prefix := newPrefix()
		for i := range names {
			names[i] = prefix + strconv.Itoa(i)
		}
		check(t, locks.DoAll(ctx, names, nothing))
	})
}

func listingRate(t rig.T, s store) float64 {
	held := countOr(trialListing)
	return float64(held) / timeListing(t, s, held).Seconds()
}

func leasesInAMegabyte(t rig.T, s store) float64 {
	locks, leases := openWarm(t, s.url), make([]*dibs.Lease, countOr(trialMemory))
	before := heapInUse()
	fill(t, leases, func(i int) (*dibs.Lease, error) {
		return locks.Acquire(background, heldName(i), dibs.WithTTL(time.Hour))
	})
	return float64(len(leases)) * 1e6 / (heapInUse() - before)
}

func floodRate(t rig.T, s store) float64 {
	return callNewNames(t, openWarm(t, s.url), floodCallers).rate(*duration)
}

func crowdRate(t rig.T, s store) float64 {
	rate, _ := handOffs(openMore(t, s, nil, manyClients))
	return rate
}
