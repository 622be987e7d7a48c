package casstore

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/driver/lockstate"
)

// A store can have several servers, each with a clock, and a clock can step. So a deadline
// has passed only when the store's clock and the hosts' clocks both say so. One wrong
// clock then delays a takeover, and an offset that all clients see alike does nothing.

// reading is the store's clock beside this host's.
type reading struct {
	lockstate.Change

	// skew is how many microseconds the host's clock is ahead of the store's, beyond the reading's
	// uncertainty.
	skew int64

	// unrenewed has the IDs of the claims whose deadlines go by the store's clock alone.
	unrenewed []string
}

// clock bounds the store's time. It is at least Now from now on, and was at most Now
// plus Slack before. With skew added, the same holds for the host's time.
func (s *Store) clock(ctx context.Context) (reading, error) {
	before := time.Now().UnixMicro()
	now, within, err := s.Values.Now(ctx)
	after := time.Now().UnixMicro()
	within = max(within, 0).Truncate(time.Microsecond) + time.Microsecond
	earliest, latest := now.UnixMicro()-within.Microseconds(), now.UnixMicro()+within.Microseconds()
	return reading{
		Change: lockstate.Change{Now: time.UnixMicro(earliest), Slack: 2 * within},
		skew:   max(before-latest, 0) + min(after-earliest, 0),
	}, err
}

// due returns when a deadline that was written with that skew passes, by this reading.
func (r reading) due(id string, expires, skew int64) time.Time {
	if slices.Contains(r.unrenewed, id) {
		return time.UnixMicro(expires)
	}
	return time.UnixMicro(expires + max(skew-r.skew, 0))
}

func (r reading) isLive(result *Result) bool {
	return result != nil && r.due("", result.Expires, result.Skew).After(r.Now)
}

// firstSeen is when a client first read a claim with this deadline.
type firstSeen struct {
	expires, skew int64
	at            time.Time
}

// unrenewed returns the claims that the client has seen unrenewed for as long as they last. It
// uses only the monotonic clock, so a host whose wall clock is wrong delays a waiter by one TTL at
// most.
func (s *Store) unrenewed(e *entry, l Lock, clock reading) (ids []string) {
	claims := slices.Concat(l.Holders, l.Waiters)
	if f := l.Foreign; f != nil && f.Expires != 0 {
		claims = append(claims, Claim{ID: foreignID, Expires: f.Expires, Skew: f.Skew, Lasts: f.For/1000 + 1})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	firstSeenByID := map[string]firstSeen{}
	for _, c := range claims {
		if c.Skew <= clock.skew || c.Lasts == 0 {
			continue
		}
		seen, found := e.firstSeenByID[c.ID]
		if !found || seen.expires != c.Expires || seen.skew != c.Skew {
			seen = firstSeen{c.Expires, c.Skew, time.Now()}
		}
		firstSeenByID[c.ID] = seen
		if time.Since(seen.at).Milliseconds() > c.Lasts {
			ids = append(ids, c.ID)
		}
	}
	e.firstSeenByID = firstSeenByID
	return ids
}

// Remaining is how long after the Lock was written its last holder lasts, at most.
func (l Lock) Remaining() (remaining time.Duration) {
	for _, c := range l.Holders {
		left := reading{skew: l.Skew}.due(c.ID, c.Expires, c.Skew).Sub(time.UnixMicro(l.Written))
		if c.Lasts > 0 {
			left = min(left, time.Duration(c.Lasts)*time.Millisecond)
		}
		remaining = max(remaining, left)
	}
	return remaining
}

// checkClock is doctor's finding.
func (s *Store) checkClock(ctx context.Context) driver.Finding {
	sent := time.Now()
	now, within, err := s.Values.Now(ctx)
	if err != nil {
		return driver.Finding{Check: "clock", Verdict: driver.Unknown, Detail: "cannot read the store's clock: " + err.Error()}
	}
	halfTrip := time.Since(sent) / 2
	offset := now.Sub(sent.Add(halfTrip)).Abs()
	finding := driver.Finding{Check: "clock", Verdict: driver.OK, Detail: fmt.Sprintf(
		"the store's clock is %v from this host's; it is known to within %v", offset.Round(time.Millisecond), within.Round(time.Millisecond),
	)}
	switch {
	case offset > within+halfTrip+tolerableOffset:
		finding.Verdict, finding.Cure = driver.Warning, "run a time daemon, such as chrony, on each of the store's servers and on this host"
		finding.Detail += "; one of the two is wrong, which can keep locks, tickets and Once records that much longer, and with a second wrong clock they can end early"
	case within > tolerableUncertainty:
		finding.Verdict, finding.Cure = driver.Warning, "give the store a better clock: a crashed holder's lock frees itself up to four times that late"
	}
	return finding
}

// dibs doctor warns of a clock whose offset or uncertainty is above these.
const (
	tolerableOffset      = 500 * time.Millisecond
	tolerableUncertainty = 2 * time.Second
)
