package lockstate

import (
	"slices"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// Mark is what a store remembers of itself, and what each client remembers of its store.
// The zero value is no mark. Its texts hold no white space, and its times are whole
// milliseconds by the store's clock.
type Mark struct {
	Incarnation string
	Since       time.Time // when that began, or else when a client first saw it
	Until       time.Time // the end of the last recovery; zero if there was none
	Continues   string    // the incarnation before, if none of its writes was lost
	Durability  string    // as last observed
}

// Observation is what a client reads from one server at one time.
type Observation struct {
	Now         time.Time // the store's clock
	Incarnation string    // never empty
	Mark        Mark      // as stored

	// Started is a time by which the incarnation before had stopped answering, if the
	// server knows one: its own start after a restart, but not after a promotion.
	Started time.Time

	// Intact says that the server surely has every write that Mark.Incarnation acknowledged.
	Intact bool

	// Durability is the backend's own note on how this incarnation keeps its writes. The
	// mark carries it over a restart or to a replica, for the backend to work out Intact.
	Durability string
}

// Update is the recovery rule (G13). It returns the mark that the store should have, for
// a client that remembers m. Any number of clients can apply it to one change of
// incarnation, in any order, and the recovery ends at one time.
func (m Mark) Update(seen Observation, recovery time.Duration) Mark {
	stored, next := seen.Mark, seen.Mark
	began := seen.Now
	if !seen.Started.IsZero() && seen.Started.Before(began) {
		began = seen.Started
	}
	forgot := false
	if stored.Incarnation != seen.Incarnation {
		next = Mark{Incarnation: seen.Incarnation, Since: roundUp(began), Until: stored.Until}
		if seen.Intact {
			next.Continues = stored.Incarnation
		} else {
			forgot = stored.Incarnation != "" // a store with no mark is new
		}
	}

	// The mark may have been forgotten too, or made by a client that took the store for new.
	if m.Incarnation != "" && m.Incarnation != next.Incarnation && m.Incarnation != next.Continues {
		forgot = true
		if stored.Incarnation == seen.Incarnation && m.Since.After(stored.Since) {
			next.Since = roundUp(seen.Now) // an earlier primary is back, with its own old mark
		}
	}
	if end := roundUp(next.Since.Add(recovery)); forgot && end.After(next.Until) {
		next.Until = end
	}
	next.Durability = seen.Durability
	return next
}

func roundUp(t time.Time) time.Time { return time.UnixMilli(t.Add(time.Millisecond - 1).UnixMilli()) }

// Recovery returns how much longer the store grants nothing, or 0.
func (m Mark) Recovery(now time.Time) time.Duration { return max(m.Until.Sub(now), 0) }

// Restore is driver.Recoverer's Restore, and reports whether the claim holds its lock.
//
// Valid leases never conflict, so an entry in the way is mostly one whose removal was
// forgotten, and gives way. But the holder that asks may be the stale one, if it was
// broken or missed an earlier recovery. So between two tokens the higher wins, and
// otherwise an entry stays once its own holder has put it back. Whoever loses thus hears
// of it during the recovery. Such an entry holds Since the recovery's end.
//
// Permits have no token to tell the stale ones by, so there may be too many until those
// expire. The caller makes sure that later tokens are above holder.Token.
func (s *State) Restore(change *Change, holder driver.Holder) bool {
	s.Settle(change)
	if change.Recovery <= 0 {
		return s.Holds(change.Now, holder.ID)
	}
	claim := Claim{
		ID: holder.ID, Mode: holder.Mode, Limit: holder.Limit, Owner: holder.Owner, Token: holder.Token,
		Since: change.Now.Add(change.Recovery), Deadline: change.deadline(holder.TTL),
	}
	if i := index(s.Holders, holder.ID); i >= 0 {
		s.Holders[i].Since = claim.Since
		if claim.Deadline.After(s.Holders[i].Deadline) {
			s.Holders[i].Deadline = claim.Deadline
		}
		return true
	}
	if slices.ContainsFunc(s.Holders, func(present Claim) bool { return present.keepsOut(claim, change.Now) }) {
		return false
	}
	s.Holders = append(slices.DeleteFunc(s.Holders, claim.conflicts), claim)
	s.Waiters = slices.DeleteFunc(s.Waiters, func(c Claim) bool { return c.ID == holder.ID })
	return true
}

func (c Claim) conflicts(other Claim) bool { return c.Mode == driver.Exclusive || c.Mode != other.Mode }

func (c Claim) keepsOut(restored Claim, now time.Time) bool {
	if c.Mode == driver.Exclusive && restored.Mode == driver.Exclusive {
		return c.Token >= restored.Token
	}
	return c.conflicts(restored) && c.Since.After(now)
}
