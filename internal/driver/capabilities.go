package driver

import (
	"context"
	"time"
)

// Capabilities is the optional parts of the contract that a Driver has. The client
// never uses a part that is missing.
type Capabilities struct {
	Tickets bool // it has Transfer, so a lock can outlive its client
	Brief   bool // its Acquire heeds Request.Brief

	// Recovery is how long a recovery lasts. If it is 0, the driver ignores the store's
	// mark, and has none of the methods of Recoverer.
	Recovery time.Duration

	// Address is where the store was reached, without secrets. Only Open sets it.
	Address string
}

// ErrNoTickets is the refusal of a store without Capabilities.Tickets.
var ErrNoTickets = Unsupportedf("this store has no tickets: every store has them but ZooKeeper, Redlock and Redis without scripts")

// NoTickets is embedded in a Driver without Capabilities.Tickets.
type NoTickets struct{}

// Transfer refuses.
func (NoTickets) Transfer(context.Context, Transfer) (Reply, error) { return Reply{}, ErrNoTickets }

// NoRecovery is embedded in a Driver whose store never forgets a confirmed write.
type NoRecovery struct{}

// CheckIncarnation finds nothing.
func (NoRecovery) CheckIncarnation(context.Context) error { return nil }

// Restore puts no holder back.
func (NoRecovery) Restore(_ context.Context, holders []Holder) []Renewal {
	return make([]Renewal, len(holders))
}
