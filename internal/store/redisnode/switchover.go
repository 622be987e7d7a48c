package redisnode

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs/internal/store/background"
)

// rejoinTimeout is how long after a promotion the former primary gets to follow the new one.
const rejoinTimeout = 300 * time.Millisecond

// handedOver reports whether a planned switch of primaries lost nothing. The proof is the former
// primary itself, as a replica that went on from the very byte at which this server
// was promoted. If it had written any more, it would have needed a full copy.
func (k *markKeeper) handedOver(ctx context.Context, formerRun string) bool {
	ctx, cancel := context.WithTimeout(ctx, rejoinTimeout)
	defer cancel()
	promotion := k.last.info
	replicas := promotion.replicas()
	for formerRun != "" {
		var met, proven atomic.Bool
		InParallel(replicas, func(replica info) {
			former := k.node.askReplica(ctx, net.JoinHostPort(replica["ip"], replica["port"]))
			if former["run_id"] == formerRun && former["master_link_status"] == "up" {
				met.Store(true)
				proven.Store(former.history() == promotion.history() && former.formerHistory() == promotion.formerHistory() &&
					former["second_repl_offset"] == promotion["second_repl_offset"])
			}
		})
		if met.Load() || !background.Sleep(ctx, rejoinTimeout/15) {
			return proven.Load()
		}
		again, _ := k.read(ctx)
		replicas = again.info.replicas()
	}
	return false
}

// askReplica returns the INFO of a server that a primary has announced, or nothing.
func (n *Node) askReplica(ctx context.Context, addr string) info {
	var replica *redis.Client
	if n.cluster != nil {
		replica = n.cluster.newClient(addr)
	} else if primary, ok := n.Client.(*redis.Client); ok {
		options := spareOptions(primary.Options())
		if options.Addr == failoverAddr {
			options.Dialer = nil // it leads to the primary, whatever the address
		}
		options.Network, options.Addr = "tcp", addr
		replica = NewClient(options)
	} else {
		return nil
	}
	defer func() { _ = replica.Close() }()
	return parseInfo(replica.Info(ctx).Val())
}
