package core

import (
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// Limits on what users ask for.
const (
	MinTTL   = 100 * time.Millisecond
	MaxLimit = 1_000_000

	maxWeight = 1000 // each permit is a claim

	maxPool = 1000
)

// CheckHold returns an ErrInvalid unless a lock can be detached for hold.
func CheckHold(hold time.Duration) error {
	if hold < MinTTL || hold > driver.MaxDetached {
		return driver.Invalidf("the time to keep the lock is %v, and must be from 100ms to 30 days", hold)
	}
	return nil
}

// CheckWeight returns an ErrInvalid unless a caller can have so many permits of limit, which
// is 0 if there is none.
func CheckWeight(weight, limit int) error {
	switch {
	case weight < 1 || weight > maxWeight:
		return driver.Invalidf("the weight is %d, and must be from 1 to %d", weight, maxWeight)
	case limit == 0:
		return driver.Invalidf("the weight is %d, and there is no limit: a weight is a number of permits", weight)
	case weight > limit:
		return driver.Invalidf("the weight is %d, which is above the limit of %d", weight, limit)
	}
	return nil
}

// CheckPool returns an ErrInvalid unless names are fit to be a pool.
func CheckPool(names []string) error {
	if len(names) < 1 || len(names) > maxPool {
		return driver.Invalidf("the pool has %d names, and must have from 1 to %d", len(names), maxPool)
	}
	seen := make(map[string]bool, len(names))
	for _, name := range names {
		if err := driver.CheckName("name", name); err != nil {
			return err
		}
		if seen[name] {
			return driver.Invalidf("the pool has %q twice: for several holders of one name, set a limit", name)
		}
		seen[name] = true
	}
	return nil
}
