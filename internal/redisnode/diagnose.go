package redisnode

import (
	"context"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// Diagnose is driver.Driver's Diagnose.
func (n *Node) Diagnose(ctx context.Context) []driver.Finding {
	ctx, cancel := context.WithTimeout(ctx, driver.CallTimeout)
	defer cancel()
	return []driver.Finding{driver.CheckClock(func() (time.Time, error) { return n.Client.Time(ctx).Result() })}
}
