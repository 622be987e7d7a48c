package redisnode

import (
	_ "embed"
	"fmt"

	"github.com/dibs/dibs/internal/driver"
)

//go:embed lua/tombstone.lua
var tombstoneSource string

// TombstoneSource is the part of a script that defines leave_tombstone.
var TombstoneSource = fmt.Sprintf("local TOMBSTONE_TTL = %d\n%s", driver.TombstoneTTL.Milliseconds(), tombstoneSource)

// Tombstones is the key of all of a client's tombstones. A key for each claim would add a
// key to every acquire, whereas this adds one to a whole batch.
func (k Keys) Tombstones(slot Slot, clientID string) string {
	return k.Counter(slot, "tombstones:"+clientID)
}
