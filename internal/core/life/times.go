package life

import (
	"cmp"
	"time"
)

const (
	firstBackOff = 10 * time.Millisecond
	maxBackOff   = 500 * time.Millisecond
)

// validUntil is how long a lease can be trusted if the request that set its TTL
// was sent then (G6). The margin covers a clock that runs slow, the store's
// rounding, and a timer that fires late.
func validUntil(sent Time, ttl time.Duration) Time {
	return sent + ttl - ttl/50 - 10*time.Millisecond
}

// Validity is how much of a TTL can be trusted.
func Validity(ttl time.Duration) time.Duration { return validUntil(0, ttl) }

// BackOff is the pause after this many failures in a row. jitter, from 0 to 1,
// keeps clients from all returning to a recovering store together.
func BackOff(failures int, jitter float64) time.Duration {
	pause := min(firstBackOff<<min(failures, 10), maxBackOff)
	return pause/2 + time.Duration(jitter*float64(pause/2))
}

// backOff counts a failure, and returns the pause after it.
func (m *Machine) backOff(at Situation) time.Duration {
	m.failures = min(m.failures+1, 10)
	return BackOff(int(m.failures), at.Jitter)
}

func (m *Machine) ttlOf(event Event) time.Duration { return cmp.Or(event.TTL, m.TTL) }
