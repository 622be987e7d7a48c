package redisnode

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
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

func (c *cluster) visit(addr string, work func(*server)) error {
	server, err := c.server(addr)
	if err == nil {
		defer time.AfterFunc(suspectAfter, func() { c.reload() }).Stop()
		work(server)
	}
	return err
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
	take := func(r route, calls []*Call) {
		closed := n.cluster.visit(r.addr, func(server *server) { n.runOn(ctx, server, r.asking, calls) })
		var onward map[route][]*Call
		for _, call := range calls {
			if closed != nil {
				call.Err = closed
				continue
			}
			next, redirected := n.cluster.redirect(call.Err, slotOf(call.Keys[0]), r.addr)
			if redirected && hops > 0 {
				if onward == nil {
					onward = map[route][]*Call{}
				}
				onward[next] = append(onward[next], call)
			}
		}
		if onward != nil {
			ctx, cancel := purposeOf(calls).afterRedirect(ctx)
			defer cancel()
			n.follow(ctx, onward, hops-1)
		}
	}
	var others sync.WaitGroup
	left := len(routes)
	for r, calls := range routes {
		left--
		if left > 0 {
			others.Go(func() { take(r, calls) })
		} else {
			take(r, calls)
		}
	}
	others.Wait()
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
		if closed := n.cluster.visit(r.addr, func(server *server) { err = server.use(ctx, purpose, follow) }); closed != nil {
			return closed
		}
		ctx = redirected
		r, again = n.cluster.redirect(err, slotOf(key), r.addr)
	}
	return n.explain(err)
}

// Primaries returns a client for each server that holds keys.
func (n *Node) Primaries(ctx context.Context) ([]redis.UniversalClient, error) {
	if n.cluster == nil && n.server.closed.Load() {
		return nil, redis.ErrClosed
	}
	if n.cluster == nil {
		return []redis.UniversalClient{n.Client}, nil
	}
	addrs, err := n.cluster.primaries(ctx)
	primaries := make([]redis.UniversalClient, len(addrs))
	for i := 0; i < len(addrs) && err == nil; i++ {
		err = n.cluster.visit(addrs[i], func(server *server) { primaries[i] = server.shared })
	}
	if err != nil {
		return nil, err
	}
	return primaries, nil
}
