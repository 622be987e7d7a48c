package sqlstore

import (
	"cmp"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/driver/lockstate"
)

var (
	lockTable   = table{"{locks}", []string{"name", "claim_id", "mode", "host", "pid", "label", "since", "expires", "token", "claims"}}
	claimTable  = table{"{claims}", []string{"claim_id", "name", "mode", "host", "pid", "label", "since", "expires", "permits", "stamp", "place"}}
	recordTable = table{"{records}", []string{"name", "claim_id", "expires", "value"}}
)

// row is a row of the lock table or of the claim table, which are read in one shape.
//
// In the lock table Claim is the exclusive holder. Without one its ID is empty,
// Token is the last one given, Mode is that of the other holders, and Deadline is
// when the last of them expires or when the lock came free.
type row struct {
	name string
	lockstate.Claim
	claims int   // in the lock table: how many rows the name has in the claim table
	place  int64 // in the claim table: holding, or a waiter's rank
}

// Values of row.place.
const (
	inLockTable = -1
	holding     = 0
)

func (d *Dialect) commonColumns() string {
	return "name, claim_id, mode, host, pid, label, " + d.timeColumn("since") + " AS since, " + d.timeColumn("expires") + " AS expires"
}

func (d *Dialect) lockColumns() string {
	return d.commonColumns() + ", token, claims, 0 AS permits, 0 AS stamp, -1 AS place"
}

func (d *Dialect) claimColumns() string {
	return d.commonColumns() + ", 0 AS token, 0 AS claims, permits, stamp, place"
}

func (r *row) dest() []any {
	return []any{
		&r.name, &r.ID, (*string)(&r.Mode), &r.Owner.Host, &r.Owner.PID, &r.Owner.Label, timeDest{&r.Since}, timeDest{&r.Deadline},
		&r.Token, &r.claims, &r.Limit, &r.Sent, &r.place,
	}
}

func (d *Dialect) appendLock(values []any, r row) []any {
	return append(values, r.name, r.ID, string(r.Mode), r.Owner.Host, r.Owner.PID, r.Owner.Label,
		d.timeArg(r.Since), d.timeArg(r.Deadline), r.Token, r.claims)
}

func (d *Dialect) appendClaim(values []any, r row) []any {
	return append(values, r.ID, r.name, string(r.Mode), r.Owner.Host, r.Owner.PID, r.Owner.Label,
		d.timeArg(r.Since), d.timeArg(r.Deadline), r.Limit, r.Sent, r.place)
}

// lock is the rows of one name, as they were read.
type lock struct {
	row    row
	claims []row

	// unreadAfter, if positive, is the place behind which claims has only some of
	// the waiters. The very last one is among them.
	unreadAfter int64

	unreadHolders bool // claims has only some of the holders
	hasRoom       bool // it is a semaphore that can admit every claim, stored or requested

	contended bool // the transaction leaves it with rows in the claim table
}

// unread stands in a queue for the waiters that were not read.
var unread = lockstate.Claim{ID: "unread", Mode: driver.Exclusive, Deadline: time.Unix(1<<40, 0)}

// state returns the lock's claims, with tokens as package driver counts them.
func (l *lock) state() (state lockstate.State) {
	slices.SortFunc(l.claims, func(a, b row) int {
		return cmp.Or(cmp.Compare(a.place, b.place), a.Since.Compare(b.Since), cmp.Compare(a.ID, b.ID))
	})
	l.claims = slices.CompactFunc(l.claims, func(a, b row) bool { return a.ID == b.ID })
	if holder := l.row.Claim; holder.ID != "" {
		holder.Token /= TokenUnit
		state.Holders = append(state.Holders, holder)
	}
	for _, r := range l.claims {
		switch {
		case r.ID == l.row.ID || r.place == holding && r.Mode != l.row.Mode:
			// This row is left over from a lock row that was deleted by hand.
		case r.place == holding:
			state.Holders = append(state.Holders, r.Claim)
		default:
			state.Waiters = append(state.Waiters, r.Claim)
		}
		if l.unreadAfter > 0 && r.place == l.unreadAfter {
			state.Waiters = append(state.Waiters, unread)
		}
	}
	return state
}

// needsUnread reports whether the decision depends on rows that were not read. It does once the
// queue has moved up to unread waiters. Unread holders matter if they may fill a semaphore, or if
// none that was read still holds: one that does has kept other modes out all along.
func (l *lock) needsUnread(state *lockstate.State, now time.Time) bool {
	stillHolds := func(r row) bool {
		return r.place == holding && r.Deadline.After(now) && state.Holds(now, r.ID) && (r.Mode == driver.Shared || l.hasRoom)
	}
	needsWaiters := l.unreadAfter > 0 && slices.Index(state.Waiters, unread) <= 0
	needsHolders := l.unreadHolders && !slices.ContainsFunc(l.claims, stillHolds)
	return needsWaiters || needsHolders
}

// changes is what a transaction has to write.
type changes struct {
	locks, claims []row
	deletedClaims []string
}

// addClaims notes how the claim table has to change to show state, and returns
// how many rows the name then has there.
func (c *changes) addClaims(l *lock, state *lockstate.State) (count int) {
	stale := make(map[string]row, len(l.claims))
	lastPlace := int64(holding)
	for _, r := range l.claims {
		stale[r.ID], lastPlace = r, max(lastPlace, r.place)
	}
	keep := func(claim lockstate.Claim, place int64) {
		if r := (row{name: l.row.name, Claim: claim, place: place}); r != stale[claim.ID] {
			c.claims = append(c.claims, r)
		}
		delete(stale, claim.ID)
		count++
	}
	for _, holder := range state.Holders {
		if holder.Mode != driver.Exclusive {
			keep(holder, holding)
		}
	}
	for _, waiter := range state.Waiters {
		switch old := stale[waiter.ID]; {
		case waiter == unread:
		case old.place > holding && old.Since.Equal(waiter.Since):
			keep(waiter, old.place)
		default:
			lastPlace++
			keep(waiter, lastPlace)
		}
	}
	if l.unreadAfter > 0 || l.unreadHolders {
		count += max(l.row.claims-len(l.claims), int(min(l.unreadAfter, 1)))
	}
	for id := range stale {
		c.deletedClaims = append(c.deletedClaims, id)
	}
	return count
}

// summary is the lock table's row for state.
func (l *lock) summary(state *lockstate.State, now time.Time, lastToken int64) row {
	r := row{name: l.row.name, place: inLockTable}
	switch {
	case len(state.Holders) == 0 && l.row.Mode == "": // in a recovery there may still be waiters
		r.Since, r.Deadline = l.row.Since, l.row.Deadline
	case len(state.Holders) == 0:
		r.Since, r.Deadline = now, now
	case state.Holders[0].Mode == driver.Exclusive:
		r.Claim = state.Holders[0]
		r.Sent = 0
	default:
		r.Mode, r.Since = state.Holders[0].Mode, state.Holders[0].Since
		r.Deadline = slices.MaxFunc(state.Holders, func(a, b lockstate.Claim) int { return a.Deadline.Compare(b.Deadline) }).Deadline
		if l.unreadHolders && l.row.Deadline.After(r.Deadline) {
			r.Deadline = l.row.Deadline
		}
	}
	r.Token = lastToken
	return r
}
