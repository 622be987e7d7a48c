package redisnode

import (
	"context"
	_ "embed"

	"github.com/dibs/dibs/internal/driver"
)

//go:embed lua/renew.lua
var renewSource string

var renewScript = NewScript(renewSource)

// AppendLockKeys appends the three keys of a lock:
//
//   - the lock itself: an exclusive holder, or the marker of sharers (shared
//     holders and permits), expiring with the last of them;
//   - its queue, a sorted set of IDs: waiters scored by ticket from 1 up, and
//     sharers by their negated deadline;
//   - its claims, a hash from those IDs to "dibs1 DEADLINE STAMP SINCE TERMS", in
//     which a sharer's deadline and stamp are 0.
func (k Keys) AppendLockKeys(keys []string, name string) []string {
	slot := k.Slot(name)
	return append(keys, k.Lock(name), k.Companion(slot, "queue", name), k.Companion(slot, "claims", name))
}

// Renew is driver.Driver's Renew.
func (n *Node) Renew(ctx context.Context, reqs []driver.Request) []driver.Renewal {
	groups := n.Group(len(reqs), func(i int) string { return reqs[i].Name })
	calls := make([]*Call, len(groups))
	for g, group := range groups {
		call := &Call{Script: renewScript}
		for _, i := range group {
			if req := reqs[i]; req.Mode == driver.Exclusive {
				// One key, so that it goes through while its slot migrates.
				call.Keys, call.Args = append(call.Keys, n.Lock(req.Name)), append(call.Args, req.ID, req.TTL.Milliseconds())
			} else {
				call.Keys, call.Args = n.AppendLockKeys(call.Keys, req.Name), append(call.Args, req.ID, -req.TTL.Milliseconds())
			}
		}
		calls[g] = call
	}
	n.Run(ctx, calls...)
	renewals := make([]driver.Renewal, len(reqs))
	for g, group := range groups {
		for position, i := range group {
			renewals[i].Held, renewals[i].Err = calls[g].Flag(position)
		}
	}
	return renewals
}
