package sqlstore

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

type poller struct {
	*pace
	due time.Time
}

// goRound has clients take turns on a made-up clock, each holding for about hold. It
// returns the time that a hand-off adds, and the polls that it costs, once they have settled.
func goRound(clients int, hold time.Duration, hiccup time.Duration) (delay time.Duration, polls int) {
	const settling, measured = 10, 10 // rounds
	random, now := rand.New(rand.NewPCG(1, 2)), time.Unix(0, 0)
	var queue []*poller
	join := func(p *poller) {
		p.moved, p.due = now, now.Add(minPollPause)
		queue = append(queue, p)
	}
	pollUntil := func(end time.Time) {
		for ahead, p := range queue {
			for ; p.due.Before(end); polls++ {
				p.due = p.due.Add(minPollPause + p.after(queues{fewestAhead: int64(ahead), totalAhead: int64(ahead)}, p.due, p.due))
			}
		}
		now = end
	}
	for range clients {
		join(&poller{pace: newPace()})
	}
	for turn := range (settling + measured) * clients {
		if turn == settling*clients {
			delay, polls = 0, 0
		}
		successor := queue[0]
		queue = slices.Delete(queue, 0, 1)
		delay += successor.due.Sub(now)
		pollUntil(successor.due)
		successor.after(queues{}, now, now)
		if turn < 3*clients && turn%(clients/2) == 0 {
			pollUntil(now.Add(hiccup))
		}
		pollUntil(now.Add(hold/2 + time.Duration(random.Int64N(int64(hold)))))
		join(successor)
	}
	return delay / time.Duration(measured*clients), polls / (measured * clients)
}

func TestAQueueOfPollersGetsOverAStall(t *testing.T) {
	for _, clients := range []int{20, 200} {
		if delay, polls := goRound(clients, 2*time.Millisecond, time.Second); delay > 2*minPollPause || polls > 20 {
			t.Errorf("among %d clients a hand-off takes %v and %d polls", clients, delay, polls)
		}
	}
}

func TestPollersSlowDownWithTheirQueue(t *testing.T) {
	const hold = 50 * time.Millisecond
	if delay, polls := goRound(200, hold, 0); delay > hold/pollBackoff || polls > 60 {
		t.Errorf("a hand-off takes %v and %d polls", delay, polls)
	}
}
