package dibs

import (
	"cmp"
	"context"
	"iter"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// Mode is how a lock is held or wanted.
type Mode string

// The modes, of which different ones conflict.
const (
	Exclusive Mode = "exclusive" // one holder; the default
	Shared    Mode = "shared"    // see [WithShared]
	Permit    Mode = "permit"    // see [WithLimit]
)

// Status is a snapshot of a lock. A free lock has no holders and no waiters.
type Status struct {
	Name    string  // of the lock
	Holders []Claim // one, unless the lock is shared or has permits

	// Waiters are in the order in which they will be served. Goroutines of one
	// client that wait for an exclusive lock on the same terms appear as one. Of the
	// callers [WithPriority], and of those [WithWeight], only the first appears.
	Waiters []Claim
}

// Claim is a holder or a waiter. Its text comes from the store: quote it before
// it reaches a terminal.
type Claim struct {
	ID    string // for [Client.Break]; empty if Foreign
	Mode  Mode   // in which it holds or waits
	Limit int    // for a Permit
	Token int64  // for an exclusive holder; a lease that was passed on within its client has up to 63 more

	Host  string // where its process runs
	PID   int    // of that process
	Label string // from [WithLabel]; if Foreign, the name that the holder has in the store, if any

	Age       time.Duration // since it was granted, or began to wait; 0 if unknown
	Remaining time.Duration // until it expires unless renewed; 0 if unknown or never

	Foreign bool // taken by a program other than dibs, so little is known of it
}

// Inspect returns who holds the lock and who waits for it.
func (c *Client) Inspect(ctx context.Context, name string) (Status, error) {
	if err := c.checkTarget(name); err != nil {
		return Status{}, err
	}
	status, err := c.engine.Inspect(ctx, name)
	return exportStatus(status), err
}

// List streams the locks that are held or waited for and whose names begin with
// prefix, which is literal text and may be empty. The order is unspecified, and a
// lock that comes or goes meanwhile may be missed. An error ends the sequence.
func (c *Client) List(ctx context.Context, prefix string) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		text, _ := driver.SplitOnce(prefix) // the command lists Once keys
		if err := cmp.Or(c.unusable, driver.CheckText("prefix", text, driver.MaxName)); err != nil {
			yield(Status{}, err)
			return
		}
		exportEach(c.engine.List(ctx, prefix), yield)
	}
}

// Watch yields the status of a lock now, and again within a second of each change
// of its holders, foreign ones included. Quick changes may merge. A client polls a name
// twice a second, however many watch it. With [WithLabel] on [Client.Lead], this is how
// followers find their leader.
//
// An outage is yielded once, as [ErrUnavailable], and the status follows when it is
// over. Any other error is the last element: [ErrClosed], [ErrInvalid], or ctx's.
func (c *Client) Watch(ctx context.Context, name string) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		if err := c.checkTarget(name); err != nil {
			yield(Status{}, err)
			return
		}
		exportEach(c.engine.Watch(ctx, name), yield)
	}
}

// Break forces out the holder with the ID that [Client.Inspect] showed, and
// reports whether it did. The next waiter proceeds at once, while the old holder
// hears of it only at its next renewal, and until then works on unprotected. A
// stale ID does nothing, and a lock that dibs did not write is never deleted.
func (c *Client) Break(ctx context.Context, name, holderID string) (bool, error) {
	if err := c.checkTarget(name); err != nil {
		return false, err
	}
	if !driver.ValidID(holderID) {
		return false, nil
	}
	return c.engine.Break(ctx, name, holderID)
}

func (c *Client) checkTarget(name string) error {
	name, _ = driver.SplitOnce(name) // the command shows who runs a Once key
	return cmp.Or(c.unusable, driver.CheckName("name", name))
}

func exportEach(statuses iter.Seq2[driver.Status, error], yield func(Status, error) bool) {
	for status, err := range statuses {
		if !yield(exportStatus(status), err) {
			return
		}
	}
}

func exportStatus(s driver.Status) Status {
	return Status{Name: s.Name, Holders: exportClaims(s.Holders), Waiters: exportClaims(s.Waiters)}
}

func exportClaims(entries []driver.Entry) (claims []Claim) {
	for _, e := range entries {
		claims = append(claims, exportClaim(e))
	}
	return claims
}

func exportHolder(holder *driver.Entry) *Claim {
	if holder == nil {
		return nil
	}
	return new(exportClaim(*holder))
}

func exportClaim(e driver.Entry) Claim {
	return Claim{
		ID: e.ID, Mode: Mode(e.Mode), Limit: e.Limit, Token: driver.ClientToken(e.Token, e.Turn),
		Host: e.Owner.Host, PID: e.Owner.PID, Label: e.Owner.Label,
		Age: e.Age, Remaining: e.Remaining, Foreign: e.Foreign,
	}
}
