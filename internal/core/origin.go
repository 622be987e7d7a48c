package core

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"sync"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// A store that lacks a ticket's holder cannot tell a ticket that has ended from one that it
// never had, whose lock is still held elsewhere. So a ticket says which store made it.

// origin is two short digests. Each is 0 if it is unknown.
type origin struct {
	store   uint64 // of the store's identity, which is a random record
	address uint64 // of where the client reached the store
}

const (
	storeBits, addressBits = 48, 40
	identityKeep           = 100 * 365 * 24 * time.Hour
)

// IdentityName is the name of the record that identifies a store.
func IdentityName() string { return driver.HelperName("store") }

func digest(text []byte, bits int) uint64 {
	if len(text) == 0 {
		return 0
	}
	sum := sha256.Sum256(text)
	return binary.BigEndian.Uint64(sum[:]) >> (64 - bits)
}

func (e *Engine) readOrigin(ctx context.Context) (origin, error) {
	record, err := fetch(ctx, e, &e.upkeep, func(ctx context.Context) (driver.Record, error) { return e.store.Recall(ctx, IdentityName()) })
	return origin{digest(record.Value, storeBits), digest([]byte(e.can.Address), addressBits)}, err
}

// ownOrigin gives the store an identity if it has none. A ticket works without an origin, so a
// failure is no error.
func (e *Engine) ownOrigin(ctx context.Context) origin {
	ctx, cancel := context.WithTimeout(ctx, driver.CallTimeout)
	defer cancel()
	here, err := e.readOrigin(ctx)
	if err != nil || here.store != 0 {
		return here
	}
	const resultKind = "\x01"
	name, identity := IdentityName(), []byte(resultKind+rand.Text())
	_, _ = e.Hold(ctx, []string{name}, Hidden(Terms{Mode: driver.Exclusive, TTL: driver.CallTimeout, Renewed: true}), func(ctx context.Context) error {
		own := LeaseIn(ctx, name)
		req := e.request(own.claim)
		_, err := fetch(ctx, e, &e.upkeep, func(ctx context.Context) (bool, error) { return e.store.Record(ctx, req, identity, identityKeep) })
		return err
	})
	here, _ = e.readOrigin(ctx) // another client's may have come first
	return here
}

// SetOrigin makes the ticket say that it is this store's. One from OwnedBy does not yet.
func (e *Engine) SetOrigin(ctx context.Context, t Ticket) {
	here := sync.OnceValue(func() origin { return e.ownOrigin(ctx) })
	for i, d := range t {
		if d.From == "" && d.origin.store == 0 {
			t[i].origin = here()
		}
	}
}

// notFound returns the error for a detached holder that the store does not have.
func (e *Engine) notFound(ctx context.Context, d Detached) error {
	lost := lostError(d.Name, ticketGone)
	if d.origin.store == 0 {
		return lost
	}
	here, err := e.readOrigin(ctx)
	mayHaveForgotten := e.can.Recovery > 0
	switch {
	case err != nil && !driver.Refused(err):
		return err
	case err != nil || here.store == d.origin.store:
		return lost
	case mayHaveForgotten && (here.address == 0 || d.origin.address == 0):
		return fmt.Errorf("%w; %w", lost, otherStoreError(d))
	case mayHaveForgotten && here.address == d.origin.address:
		return lostError(d.Name, "is not held for this ticket: the store has lost its data")
	}
	return otherStoreError(d)
}

func otherStoreError(d Detached) error {
	return driver.Invalidf("the ticket for %q is another store's, where its lock may still be held, unless this store has lost all its data", d.Name)
}
