package redisnode

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs/internal/store/background"
)

// suspectAfter is how long a cluster node may be silent before the others are
// asked whether it was replaced.
const suspectAfter = 500 * time.Millisecond

// route is the way to a key in a cluster.
type route struct {
	addr   string
	asking bool // its slot is on the way there, so each command follows an ASKING
}

// Shard names the server that is thought to have a lock. It is empty unless that
// is one of several, and does no I/O.
func (n *Node) Shard(name string) string {
	if n.cluster == nil {
		return ""
	}
	return n.cluster.knownOwner(n.Slot(name))
}

// redirect returns where err, from the node at from, sends a command on slot.
// Any other failure may be the first sign of a failover.
func (c *cluster) redirect(err error, slot Slot, from string) (_ route, redirected bool) {
	if err == nil || errors.Is(err, redis.TxFailedErr) || redis.IsTryAgainError(err) {
		return route{}, false
	}
	if addr, ok := redis.IsAskError(err); ok {
		return route{reachable(addr, from), true}, true
	}
	addr, moved := redis.IsMovedError(err)
	if !moved {
		c.reload()
		return route{}, false
	}
	addr = reachable(addr, from)
	return route{addr: addr}, c.moved(slot, addr) == nil
}

func (c *cluster) visit(addr string, work func(*server)) {
	defer time.AfterFunc(suspectAfter, func() { c.reload() }).Stop()
	work(c.server(addr))
}

// runOnShards gives each primary its calls, all at the same time.
func (n *Node) runOnShards(ctx context.Context, calls []*Call) {
	routes := map[route][]*Call{}
	var failure error
	for _, call := range calls {
		var addr string
		if failure == nil {
			addr, failure = n.cluster.owner(ctx, slotOf(call.Keys[0]))
		}
		call.Err = failure
		if failure == nil {
			routes[route{addr: addr}] = append(routes[route{addr: addr}], call)
		}
	}
	n.follow(ctx, routes, maxHops)
}

func (n *Node) follow(ctx context.Context, routes map[route][]*Call, hops int) {
	all := slices.Collect(maps.Keys(routes))
	background.Each(len(all), len(all), func(i int) {
		r, calls := all[i], routes[all[i]]
		n.cluster.visit(r.addr, func(server *server) { n.runOn(ctx, server, r.asking, calls) })
		onward := map[route][]*Call{}
		for _, call := range calls {
			if next, redirected := n.cluster.redirect(call.Err, slotOf(call.Keys[0]), r.addr); redirected {
				onward[next] = append(onward[next], call)
			}
		}
		if len(onward) > 0 && hops > 0 {
			ctx, cancel := purposeOf(calls).afterRedirect(ctx)
			defer cancel()
			n.follow(ctx, onward, hops-1)
		}
	})
}

// onPrimary runs work against the server that has key, and again wherever its
// error redirects it.
func (n *Node) onPrimary(ctx context.Context, purpose Purpose, key string, work func(ctx context.Context, client redis.UniversalClient, asking bool) error) error {
	var r route
	follow := func(ctx context.Context, client redis.UniversalClient) error { return work(ctx, client, r.asking) }
	if n.cluster == nil {
		return n.explain(n.server.use(ctx, purpose, follow))
	}
	redirected, cancel := purpose.afterRedirect(ctx)
	defer cancel()
	var err error
	r.addr, err = n.cluster.owner(ctx, slotOf(key))
	for hops, again := 0, err == nil; again && hops <= maxHops; hops++ {
		n.cluster.visit(r.addr, func(server *server) { err = server.use(ctx, purpose, follow) })
		ctx = redirected
		r, again = n.cluster.redirect(err, slotOf(key), r.addr)
	}
	return n.explain(err)
}

// Primaries returns a client for each server that holds keys.
func (n *Node) Primaries(ctx context.Context) (primaries []redis.UniversalClient, _ error) {
	if n.cluster == nil && n.server.closed.Load() {
		return nil, redis.ErrClosed
	}
	if n.cluster == nil {
		return []redis.UniversalClient{n.Client}, nil
	}
	if err := n.cluster.awaitReload(ctx); err != nil {
		return nil, err
	}
	for _, addr := range slices.Sorted(maps.Keys(n.cluster.primaries())) {
		primaries = append(primaries, n.cluster.server(addr).shared)
	}
	return primaries, nil
}
