package dibs

import (
	"cmp"
	"context"
)

// AcquireAny takes one lock of a pool: the first of names that is free, or else the
// first that comes free. [Lease.Name] says which. A pool has 1 to 1,000 different
// names, and each that another client holds costs a round trip. It never re-enters, so a
// wait is [ErrDeadlock] if the leases that ctx descends from have taken the whole pool.
//
// A client's callers that give the same list and options share their attempts, and one
// place in each name's queue. They are served in order. Observers see a wait for the
// first name, which is cancelled if another is granted.
func (c *Client) AcquireAny(ctx context.Context, names []string, opts ...Option) (*Lease, error) {
	s, err := c.settingsFor(opts)
	if err != nil {
		return nil, err
	}
	lease, err := c.engine.AcquireAny(ctx, names, s)
	return (*Lease)(lease), err
}

// DoAny is [Client.Do] for one lock of a pool, taken as by [Client.AcquireAny].
func (c *Client) DoAny(ctx context.Context, names []string, fn func(ctx context.Context, name string) error, opts ...Option) error {
	s, err := c.settingsFor(opts)
	if err := cmp.Or(err, checkFunc(fn != nil)); err != nil {
		return err
	}
	return c.engine.HoldAny(ctx, names, s, fn)
}
