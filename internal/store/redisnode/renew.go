package redisnode

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

var renewScript = loadScript("primary", "lock", "renew")

// Renew is driver.Driver's Renew.
func (n *Node) Renew(ctx context.Context, reqs []driver.Request) []driver.Renewal {
	return n.RenewByShard(ctx, reqs, n.renew)
}

// RenewalGroups is Group for renewals. In a cluster each goes alone, since the
// keys of a migrating slot can be on either side.
func (n *Node) RenewalGroups(reqs []driver.Request) [][]int {
	groups := n.Group(len(reqs), func(i int) string { return reqs[i].Name })
	if n.sharded {
		return slices.Collect(slices.Chunk(slices.Concat(groups...), 1))
	}
	return groups
}

var errLagging = errors.New("the lock's shard is slower to answer than the others")

type renewFunc func(context.Context, Purpose, []driver.Request) []driver.Renewal

// aroundDenials halves a batch while an ACL refuses all of it for some of its keys.
func aroundDenials(ctx context.Context, purpose Purpose, reqs []driver.Request, renew renewFunc) []driver.Renewal {
	renewals := renew(ctx, purpose, reqs)
	if len(reqs) < 2 || slices.ContainsFunc(renewals, func(r driver.Renewal) bool { return !deniesKey(r.Err) }) {
		return renewals
	}
	half := len(reqs) / 2
	return append(aroundDenials(ctx, purpose, reqs[:half], renew), aroundDenials(ctx, purpose, reqs[half:], renew)...)
}

// RenewByShard gives renew the requests of each shard, all at the same time. Once
// one has answered, the rest get a sixth of the shortest TTL: a hung shard must
// not hold back the news that the others renewed. It is for a Node that has had Recover.
func (n *Node) RenewByShard(ctx context.Context, reqs []driver.Request, renew renewFunc) []driver.Renewal {
	purpose := Renewal(reqs)
	if n.cluster == nil {
		return aroundDenials(ctx, purpose, reqs, renew)
	}
	for _, req := range reqs {
		n.recovery.Precondition(req.Name) // so that CheckIncarnation follows a lock whose slot has moved
	}
	groups := groupBy(len(reqs), func(i int) string { return n.Shard(reqs[i].Name) })
	results, answered := make([][]driver.Renewal, len(groups)), make(chan int, len(groups))
	for g, group := range groups {
		own := Pick(reqs, group)
		n.cluster.spawn(func() {
			results[g] = renew(ctx, purpose, own)
			answered <- g
		})
	}
	renewals := slices.Repeat([]driver.Renewal{{Err: errLagging}}, len(reqs))
	var late <-chan time.Time
	for range groups {
		select {
		case g := <-answered:
			for j, i := range groups[g] {
				renewals[i] = results[g][j]
				if late == nil && renewals[i].Held {
					late = time.After(purpose.grace)
				}
			}
		case <-late:
			return renewals
		}
	}
	return renewals
}

func (n *Node) renew(ctx context.Context, purpose Purpose, reqs []driver.Request) []driver.Renewal {
	groups := n.RenewalGroups(reqs)
	calls := make([]*Call, len(groups))
	for g, group := range groups {
		call := &Call{Script: renewScript, Purpose: purpose, Confirm: true}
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
	n.RunGroups(ctx, calls)
	renewals := make([]driver.Renewal, len(reqs))
	for g, group := range groups {
		for position, i := range group {
			renewals[i].Held, renewals[i].Err = calls[g].Flag(position)
		}
	}
	return renewals
}
