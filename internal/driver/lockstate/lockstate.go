// Package lockstate decides who may hold a lock. It is pure: time and tokens
// come from the caller. Backends that decide in Go call it, and all backends are
// tested against it.
package lockstate

import (
	"slices"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// Claim is a holder or a waiter.
type Claim struct {
	ID       string
	Mode     driver.Mode
	Limit    int
	Owner    driver.Owner
	Token    int64
	Sent     int64
	Since    time.Time
	Deadline time.Time
}

// Admits is the grant rule (G1): whether a claim may join these holders.
func Admits(holders []Claim, mode driver.Mode, limit int) bool {
	if len(holders) == 0 {
		return true
	}
	if mode == driver.Exclusive || holders[0].Mode != mode { // holders share one mode
		return false
	}
	if mode == driver.Shared {
		return true
	}
	for _, holder := range holders {
		limit = min(limit, holder.Limit)
	}
	return len(holders) < limit
}

// State is the claims on one name. The zero value is a free lock.
type State struct {
	Holders []Claim
	Waiters []Claim // in arrival order
}

// Change is one atomic change to a store, over any number of names.
type Change struct {
	Now       time.Time     // the store's clock
	Slack     time.Duration // how much later than Now a coarse clock may be; deadlines count from then
	NextToken func() int64  // called once for each exclusive grant
	Recovery  time.Duration // if positive, how much longer the store grants nothing: see Mark.Recovery

	HandOffs []driver.HandOff // to be signalled once the change is durable
}

// NextToken is the token of a grant at now, on a store whose tokens come from its clock.
// The clock alone may step back, and a counter alone may be lost, so it takes the higher.
func NextToken(last int64, now time.Time) int64 { return max(last+1, now.UnixMicro()) }

func (c *Change) deadline(ttl time.Duration) time.Time { return c.Now.Add(c.Slack + ttl) }

// Settle drops expired claims and hands the lock to those who can now have it.
// They keep the deadline of their place, so a dead waiter's grant dies with it (G2).
func (s *State) Settle(change *Change) {
	expired := func(c Claim) bool { return !c.Deadline.After(change.Now) }
	s.Holders = slices.DeleteFunc(s.Holders, expired)
	s.Waiters = slices.DeleteFunc(s.Waiters, expired)
	for change.Recovery <= 0 && len(s.Waiters) > 0 && Admits(s.Holders, s.Waiters[0].Mode, s.Waiters[0].Limit) {
		next := s.grant(change, s.Waiters[0])
		s.Waiters = s.Waiters[1:]
		change.HandOffs = append(change.HandOffs, driver.HandOff{ID: next.ID, Token: next.Token, Sent: next.Sent})
	}
}

func (s *State) grant(change *Change, claim Claim) Claim {
	claim.Since = change.Now
	if claim.Mode == driver.Exclusive {
		claim.Token = change.NextToken()
	}
	s.Holders = append(s.Holders, claim)
	return claim
}

// Acquire is driver.Driver's Acquire.
func (s *State) Acquire(change *Change, req driver.Request) driver.Reply {
	s.Settle(change)
	if i := index(s.Holders, req.ID); i >= 0 {
		s.Holders[i].Deadline = change.deadline(req.TTL)
		return driver.Reply{Granted: true, Token: s.Holders[i].Token}
	}
	claim := Claim{ID: req.ID, Mode: req.Mode, Limit: req.Limit, Owner: req.Owner, Sent: req.Sent, Since: change.Now}
	if change.Recovery <= 0 && len(s.Waiters) == 0 && Admits(s.Holders, req.Mode, req.Limit) {
		claim.Deadline = change.deadline(req.TTL)
		return driver.Reply{Granted: true, Token: s.grant(change, claim).Token}
	}
	claim.Deadline = change.deadline(req.PlaceTTL())
	if i := index(s.Waiters, req.ID); i >= 0 {
		s.Waiters[i].Deadline, s.Waiters[i].Sent = claim.Deadline, claim.Sent
	} else if req.Wait {
		s.Waiters = append(s.Waiters, claim)
	}
	if change.Recovery > 0 {
		return driver.Reply{Recovery: change.Recovery}
	}
	first := slices.MinFunc(s.Holders, func(a, b Claim) int { return a.Deadline.Compare(b.Deadline) })
	return driver.Reply{Holder: new(first.entry(change.Now)), RetryIn: first.Deadline.Sub(change.Now)}
}

// Holds reports whether the claim is a live holder.
func (s *State) Holds(now time.Time, id string) bool {
	i := index(s.Holders, id)
	return i >= 0 && s.Holders[i].Deadline.After(now)
}

// Renew gives a live holder a full TTL, and reports whether it was one.
func (s *State) Renew(now time.Time, req driver.Request) bool {
	if !s.Holds(now, req.ID) {
		return false
	}
	s.Holders[index(s.Holders, req.ID)].Deadline = now.Add(req.TTL)
	return true
}

// Transfer is driver.Driver's Transfer.
func (s *State) Transfer(change *Change, t driver.Transfer) driver.Reply {
	s.Settle(change)
	if change.Recovery > 0 && t.TakeOver && index(s.Holders, t.ID) < 0 {
		return driver.Reply{Recovery: change.Recovery} // an earlier takeover may have been forgotten
	}
	deadline := change.deadline(t.TTL)
	i := index(s.Holders, t.From)
	if i < 0 || t.From == t.ID {
		i = index(s.Holders, t.ID)
		if i < 0 {
			return driver.Reply{}
		} else if s.Holders[i].Deadline.After(deadline) {
			deadline = s.Holders[i].Deadline
		}
	}
	holder := &s.Holders[i]
	if t.TakeOver && holder.ID != t.ID {
		holder.Owner, holder.Since = t.Owner, change.Now
		if holder.Mode == driver.Exclusive {
			holder.Token = change.NextToken()
		}
	}
	holder.ID, holder.Deadline = t.ID, deadline
	return driver.Reply{Granted: true, Token: holder.Token}
}

// Release is driver.Driver's Release.
func (s *State) Release(change *Change, id string) (missing bool) {
	missing = true
	for _, claims := range []*[]Claim{&s.Holders, &s.Waiters} {
		if i := index(*claims, id); i >= 0 {
			missing = !(*claims)[i].Deadline.After(change.Now)
			*claims = slices.Delete(*claims, i, i+1)
			break
		}
	}
	s.Settle(change)
	return missing
}

// Break is driver.Driver's Break. It is not for a recovery, in which the holder would come back.
func (s *State) Break(change *Change, id string) (broken bool) {
	return s.Holds(change.Now, id) && !s.Release(change, id)
}

// Idle reports whether nothing needs storing.
func (s *State) Idle() bool { return len(s.Holders) == 0 && len(s.Waiters) == 0 }

// Status lists the live claims.
func (s *State) Status(now time.Time, name string) driver.Status {
	return driver.Status{Name: name, Holders: entries(now, s.Holders), Waiters: entries(now, s.Waiters)}
}

func entries(now time.Time, claims []Claim) (live []driver.Entry) {
	for _, c := range claims {
		if c.Deadline.After(now) {
			live = append(live, c.entry(now))
		}
	}
	return live
}

func (c Claim) entry(now time.Time) driver.Entry {
	return driver.Entry{
		ID: c.ID, Mode: c.Mode, Limit: c.Limit, Token: c.Token, Owner: c.Owner,
		Age: max(now.Sub(c.Since), 0), Remaining: c.Deadline.Sub(now),
	}
}

func index(claims []Claim, id string) int {
	for i := range claims {
		if claims[i].ID == id {
			return i
		}
	}
	return -1
}
