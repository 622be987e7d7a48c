package zklock

import (
	"time"

	"github.com/dibs/dibs/internal/driver"
)

const maxTombstones = 1 << 14

// tombstones are the latest claims that were released in doubt. The servers need
// none: they ignore a request from a connection that its session has left. These
// keep out only an Acquire that is late within this process, so dropping the
// oldest is safe. They are guarded by store.mu.
type tombstones struct {
	expiry map[string]time.Time // by ID
	oldest []string             // the IDs, oldest first
}

func (t *tombstones) has(id string, now time.Time) bool { return t.expiry[id].After(now) }

func (t *tombstones) add(id string, now time.Time) {
	for len(t.oldest) >= maxTombstones || len(t.oldest) > 0 && !t.has(t.oldest[0], now) {
		delete(t.expiry, t.oldest[0])
		t.oldest = t.oldest[1:]
	}
	if t.expiry == nil {
		t.expiry = map[string]time.Time{}
	}
	if _, known := t.expiry[id]; !known {
		t.expiry[id], t.oldest = now.Add(driver.TombstoneTTL), append(t.oldest, id)
	}
}
