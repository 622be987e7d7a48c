package core

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/dibs/dibs/internal/driver"
)

// An owner's holders are found by the beginning of their IDs. The rest is random, so that
// neither an old ticket nor a request that arrives late can touch the owner's next holder.
const ownerDigits = 24

func ownerPrefix(owner, name string) string {
	sum := sha256.Sum256([]byte(owner + "\n" + name))
	return hex.EncodeToString(sum[:ownerDigits/2])
}

// detachedID returns a new ID for a detached holder. owner may be empty.
func detachedID(owner, name string) string {
	id := driver.NewID(driver.NewClientID())
	if owner == "" {
		return id
	}
	return ownerPrefix(owner, name) + id[ownerDigits:]
}

// OwnedBy returns the holders that owner has on name. There are two only after a Detach whose outcome was unknown.
func (e *Engine) OwnedBy(ctx context.Context, owner, name string) (owned Ticket, _ error) {
	if !e.can.Tickets {
		return nil, driver.ErrNoTickets
	}
	status, err := e.Inspect(ctx, name)
	prefix := ownerPrefix(owner, name)
	for _, holder := range status.Holders {
		if strings.HasPrefix(holder.ID, prefix) {
			d := Detached{Name: name, ID: holder.ID, Mode: holder.Mode, Limit: holder.Limit}
			d.Token = d.tokenOf(holder)
			owned = append(owned, d)
		}
	}
	return owned, err
}
