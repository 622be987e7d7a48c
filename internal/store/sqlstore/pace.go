package sqlstore

import "time"

const (
	minPollPause = time.Millisecond
	maxPollPause = 100 * time.Millisecond // for a waiter that is next

	// The pause between polls is the time for which the queues have stood still, divided by
	// pollBackoff. So polling adds at most that share to a hold.
	pollBackoff = 8

	// A waiter further back also sleeps for half the time that those ahead of it are likely to take.
	// These bound that sleep for each place ahead, and for the whole queue.
	minPlacePause = time.Millisecond / 4
	maxPlacePause = 100 * time.Millisecond
	maxQueuePause = 2 * time.Second
)

// queues sums up where the client's waiters stand. The counts are estimates.
type queues struct {
	fewestAhead, totalAhead int64
	mayGoEarly              bool // one of them can be granted together with those ahead
}

// pace chooses the pauses between polls.
type pace struct {
	perPlace time.Duration
	last     queues
	moved    time.Time
}

func newPace() *pace { return &pace{perPlace: time.Millisecond} }

// after returns the pause that follows a poll.
func (p *pace) after(seen queues, start, end time.Time) time.Duration {
	if places := p.last.fewestAhead - seen.fewestAhead; places > 0 {
		// perPlace falls at once and rises slowly. A waiter that oversleeps stalls the queue, and if the
		// others took that for the queue's pace, they would oversleep too.
		half := start.Sub(p.moved) / time.Duration(2*places)
		p.perPlace = max(min(half, p.perPlace+p.perPlace/8, maxPlacePause), minPlacePause)
	}
	if seen != p.last {
		p.last, p.moved = seen, start
	}
	still := end.Sub(p.moved) / pollBackoff
	pause := min(max(still, end.Sub(start)/2), maxPollPause)
	pause += min(max(p.perPlace, min(still/8, maxPlacePause))*time.Duration(seen.fewestAhead), maxQueuePause)
	if seen.mayGoEarly {
		return min(pause, maxPollPause)
	}
	return pause
}
