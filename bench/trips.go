package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/rig"
)

const (
	// slowTrip is a delay far above a server's own work, so that a time divided by it counts round trips.
	slowTrip = 20 * time.Millisecond

	tripSamples = 5
)

// trips is what one action cost.
type trips struct {
	waited float64 // round trips in sequence before the action returned
	made   float64 // all round trips, including parallel and later ones
}

// count runs action on a network whose delay is slowTrip.
func (n network) count(action func()) trips {
	before, start := n.roundTrips(), time.Now()
	action()
	waited := float64(time.Since(start)) / float64(slowTrip)
	time.Sleep(2 * slowTrip)
	return trips{waited, n.roundTrips() - before}
}

func measureTrips(t rig.T, s store) {
	net := s.proxied(t)
	holder, waiter := openWarm(t, net.route(s.url)), openWarm(t, net.route(s.url))
	ctx, cancel := context.WithCancel(background)
	defer cancel()
	acquire := func(name string) *dibs.Lease {
		lease, err := holder.Acquire(ctx, name)
		check(t, err)
		t.Cleanup(func() { _ = lease.Release(background) })
		return lease
	}
	net.delayed(slowTrip)

	actions := []string{"acquire, new name", "release", "acquire, used name", "hand-off"}
	samples := make([][]trips, len(actions))
	// The first round is dropped: it connects, subscribes and prepares statements.
	for round := range 1 + tripSamples {
		name := "trips" + strconv.Itoa(round)
		var lease *dibs.Lease
		samples[0] = append(samples[0], net.count(func() { lease = acquire(name) }))
		samples[1] = append(samples[1], net.count(func() { check(t, lease.Release(ctx)) }))
		samples[2] = append(samples[2], net.count(func() { lease = acquire(name) }))

		var next *dibs.Lease
		granted, released := make(chan error, 1), make(chan error, 1)
		go func() {
			var err error
			next, err = waiter.Acquire(ctx, name)
			granted <- err
		}()
		time.Sleep(15 * slowTrip) // for it to join the queue
		samples[3] = append(samples[3], net.count(func() {
			go func() { released <- lease.Release(ctx) }()
			check(t, <-granted)
		}))
		check(t, next.Release(ctx))
		check(t, <-released)
	}

	table := newTable("round trips\twaited for\tmade\t")
	for i, action := range actions {
		fmt.Fprintf(table, "%s\t%.1f\t%.0f\t\n", action,
			median(samples[i][1:], func(c trips) float64 { return c.waited }), median(samples[i][1:], func(c trips) float64 { return c.made }))
	}
	_ = table.Flush()
}

func measureDoAll(t rig.T, s store) {
	names := make([]string, countOr(1_000))
	net := s.proxied(t).delayed(farAway)
	ctx, cancel := context.WithCancel(background)
	defer cancel()
	table := newTable(fmt.Sprintf("%d names\tto take\tround trips\tto release\tround trips\t", len(names)))
	measure := func(where, url string) {
		type cost struct {
			take, release           time.Duration
			takeTrips, releaseTrips float64
		}
		locks, costs := openWarm(t, url), make([]cost, *rounds)
		for round := range costs {
			c, prefix := &costs[round], newPrefix()
			for i := range names {
				names[i] = prefix + strconv.Itoa(i)
			}
			start, before := time.Now(), net.roundTrips()
			check(t, locks.DoAll(ctx, names, func(context.Context) error {
				c.take, c.takeTrips = time.Since(start), net.roundTrips()-before
				return nil
			}))
			c.release, c.releaseTrips = time.Since(start)-c.take, net.roundTrips()-before-c.takeTrips
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t\n", where,
			short(median(costs, func(c cost) time.Duration { return c.take })), counted(median(costs, func(c cost) float64 { return c.takeTrips })),
			short(median(costs, func(c cost) time.Duration { return c.release })), counted(median(costs, func(c cost) float64 { return c.releaseTrips })))
	}
	measure("near", s.url)
	if len(s.addrs) > 0 {
		measure("1 ms away", net.route(s.url))
	}
	_ = table.Flush()
}

// counted shows a number of round trips, which only a proxy can count.
func counted(trips float64) string {
	if trips == 0 {
		return "-"
	}
	return fmt.Sprintf("%.0f", trips)
}
