package redisnode

import (
	"context"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// Purpose says what a call is for, which decides the connections that it may use.
type Purpose struct {
	upkeep, renewal bool
	grace           time.Duration // how long a renewal waits for a shard that holds up others
}

var (
	// Ordinary is for a call that has to reach the very server of the caller's client.
	Ordinary = Purpose{}

	// Upkeep is for a call that needs a claim which the server already has, as records and
	// releases do. It would grant nothing on another server, so it may use any spare pool.
	Upkeep = Purpose{upkeep: true}
)

// Renewal is Upkeep for calls that renew reqs. They have a spare pool of their own (G10),
// and may be sent twice.
func Renewal(reqs []driver.Request) Purpose {
	grace := driver.CallTimeout
	for _, req := range reqs {
		grace = min(grace, req.TTL/6)
	}
	return Purpose{upkeep: true, renewal: true, grace: grace}
}

// purposeOf is that of a round trip. A renewal keeps its own when a probe travels with it.
func purposeOf(calls []*Call) Purpose {
	shared := Upkeep
	for _, call := range calls {
		if call.Purpose.renewal {
			return call.Purpose
		}
		shared.upkeep = shared.upkeep && call.Purpose.upkeep
	}
	return shared
}

// afterRedirect bounds a renewal that was sent on to another shard, which may hang.
func (p Purpose) afterRedirect(ctx context.Context) (context.Context, context.CancelFunc) {
	if p.renewal {
		return context.WithTimeout(ctx, p.grace)
	}
	return ctx, func() {}
}
