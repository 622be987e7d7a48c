package redisnode

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// requiredReplicasTimeout is how long a write waits for the replicas that it requires.
	requiredReplicasTimeout = time.Second

	// optionalReplicasTimeout is how long a ticket or a record waits for the connected
	// replicas when none are required.
	optionalReplicasTimeout = 250 * time.Millisecond
)

var errUnconfirmed = errors.New("the write is not confirmed")

// wait queues a WAIT, or returns nil if no replicas are wanted. It covers the
// writes of its own connection alone, so it has to share their pipeline, and a
// call that found its work already done has to write again.
func (n *Node) wait(ctx context.Context, pipeline redis.Pipeliner, replicas int) *redis.Cmd {
	switch {
	case replicas == 0:
		return nil
	case n.Replicas == 0:
		return pipeline.Do(ctx, "wait", replicas, optionalReplicasTimeout.Milliseconds())
	}
	return pipeline.Do(ctx, "wait", n.Replicas, requiredReplicasTimeout.Milliseconds())
}

// ConnectedReplicas is how many to wait for with a write that no holder would put back:
// those that the lock's shard had at its last check, if WAIT works there.
func (n *Node) ConnectedReplicas(ctx context.Context, name string) int {
	r := n.recovery
	if r == nil || n.Replicas > 0 {
		return 0
	}
	connected := r.lastPrecondition(name).replicas
	if connected == 0 || r.wait.worked.Load() {
		return connected
	}
	ctx, cancel := bounded(ctx)
	defer cancel()
	r.wait.try(func() error {
		return n.onPrimary(ctx, Upkeep, n.Lock(name), func(ctx context.Context, client redis.UniversalClient, _ bool) error {
			return client.Do(ctx, "wait", 0, 1).Err()
		})
	})
	if !r.wait.worked.Load() {
		return 0
	}
	return connected
}

// shortfall is the error, if any, for writes that were followed by this WAIT.
func (n *Node) shortfall(wait *redis.Cmd) error {
	if wait == nil || n.Replicas == 0 {
		return nil
	}
	switch have, err := wait.Int(); {
	case err != nil:
		return fmt.Errorf("replicas=%d needs WAIT, which failed: %w", n.Replicas, err)
	case have < n.Replicas:
		return fmt.Errorf("%w: only %d of the %d required replicas had it within %v", errUnconfirmed, have, n.Replicas, requiredReplicasTimeout)
	}
	return nil
}
