package dibs

import (
	"context"
	"slices"

	"github.com/dibs/dibs/internal/driver"
)

// Acquire waits for the lock and returns its lease, which the caller must
// release. ctx bounds the wait alone, not the hold. If the first attempt finds
// the store down it fails at once, while a waiter that is in line rides an outage
// out until its deadline. After an error nothing is held.
//
// A store that may have forgotten locks in a restart or a failover grants none for its
// recovery time, 15 s by default. The call waits that out, within ctx and a positive
// [WithWait], and otherwise fails with [ErrUnavailable].
//
// A name is 1 to 512 bytes of UTF-8 without control characters.
//
// If ctx descends from a valid lease of this client on name, Acquire re-enters:
// the new lease has the same token and terms, and the last release frees the
// lock. Goroutines that are handed one lease's context are thus one holder, and do
// not exclude each other, unless they ask [WithoutReentry]. An exclusive hold
// covers every mode; any other change of mode, or a greater weight, is [ErrDeadlock].
func (c *Client) Acquire(ctx context.Context, name string, opts ...Option) (*Lease, error) {
	s, err := c.settingsFor(opts)
	if err != nil {
		return nil, err
	}
	if err := driver.CheckName("name", name); err != nil {
		return nil, err
	}
	lease, err := c.engine.Acquire(ctx, name, s)
	return (*Lease)(lease), err
}

// TryAcquire is [Client.Acquire] with WithWait(0): one full attempt, then
// [ErrBusy]. It does not jump the queue. A store's recovery is part of the attempt.
func (c *Client) TryAcquire(ctx context.Context, name string, opts ...Option) (*Lease, error) {
	return c.Acquire(ctx, name, append(slices.Clip(opts), WithWait(0))...)
}
