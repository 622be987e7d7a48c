package main

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/rig"
)

const (
	calmCallers, floodCallers = 64, 10_000
	callDeadline              = 100 * time.Millisecond
	fewClients, manyClients   = 20, 200

	// warmUp comes before each measurement of callers on new names.
	warmUp = time.Second
	// longestWait bounds the wait for a queue to go round, and for a rate to come back.
	longestWait = 20 * time.Second
)

func nothing(context.Context) error { return nil }

// openWarm returns a client that has connected, and made what the store needs.
func openWarm(t rig.T, url string) *dibs.Client {
	locks := openDibs(t, url)
	check(t, locks.Do(background, "warm-up", nothing))
	return locks
}

// callNewNames starts n callers of Do, each call with a new name and a short
// deadline, and lets them warm up.
func callNewNames(t rig.T, locks *dibs.Client, n int) *callers {
	prefix := newPrefix()
	var names atomic.Int64
	c := startCallers(n, func(context.Context, int) error {
		ctx, cancel := context.WithTimeout(background, callDeadline)
		defer cancel()
		return locks.Do(ctx, prefix+strconv.FormatInt(names.Add(1), 10), nothing)
	})
	t.Cleanup(c.stop)
	time.Sleep(warmUp)
	return c
}

func measureFlood(t rig.T, s store) {
	locks := openWarm(t, s.url)
	callNewNames(t, locks, calmCallers).stop() // a JVM is slow at first
	few := callNewNames(t, locks, calmCallers)
	calm := few.rate(*duration)
	few.stop()

	peak := watchFootprint()
	flooded := callNewNames(t, locks, floodCallers).rate(*duration)
	fmt.Printf("  successes a second: %.0f with %d callers, %.0f with %d: %.2fx\n", calm, calmCallers, flooded, floodCallers, flooded/calm)
	printPeak(peak())
}

// openMore adds to clients until there are n.
func openMore(t rig.T, s store, clients []*dibs.Client, n int) []*dibs.Client {
	for len(clients) < n {
		clients = append(clients, openWarm(t, s.url))
	}
	return clients
}

// handOffs measures clients that all want one name, once their queue has gone round twice.
func handOffs(clients []*dibs.Client) (rate float64, failed int64) {
	c := startCallers(len(clients), func(ctx context.Context, i int) error { return clients[i].Do(ctx, "crowd", nothing) })
	defer c.stop()
	for end := time.Now().Add(longestWait); ; {
		time.Sleep(warmUp)
		if c.succeeded.Load() >= 2*int64(len(clients)) || time.Now().After(end) {
			return c.rate(*duration), c.failed.Load()
		}
	}
}

func measureCrowd(t rig.T, s store) {
	clients := openMore(t, s, nil, fewClients)
	handOffs(clients) // a JVM is slow at first
	few, failedOfFew := handOffs(clients)
	many, failedOfMany := handOffs(openMore(t, s, clients, manyClients))
	fmt.Printf("  hand-offs a second: %.0f with %d clients, %.0f with %d: %.2fx\n", few, fewClients, many, manyClients, many/few)
	fmt.Printf("  failed calls: %d\n", failedOfFew+failedOfMany)
}

func measureOutage(t rig.T, s store) {
	net := s.proxied(t)
	locks := openWarm(t, net.route(s.url))
	peak := watchFootprint()
	c := callNewNames(t, locks, floodCallers)
	before := c.rate(*duration)
	net.each((*rig.Proxy).BlackHole)
	time.Sleep(*outage)
	net.each((*rig.Proxy).Heal)
	healed, back := time.Now(), "not within "+longestWait.String()
	for time.Since(healed) < longestWait {
		if c.rate(250*time.Millisecond) > before/2 {
			back = fmt.Sprintf("within %.2f s", time.Since(healed).Seconds())
			break
		}
	}
	fmt.Printf("  successes a second before %s of silence: %.0f; half of that is back %s\n", *outage, before, back)
	printPeak(peak())
}

func printPeak(peak footprint) {
	fmt.Printf("  peak goroutines: %d, or %.2f for each caller\n", peak.goroutines, float64(peak.goroutines)/floodCallers)
	fmt.Printf("  peak live heap: %.0f MB, or %.1f KB for each caller\n", float64(peak.liveHeap)/1e6, float64(peak.liveHeap)/1e3/floodCallers)
}
