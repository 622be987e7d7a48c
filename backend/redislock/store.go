package redislock

import (
	"cmp"
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/batch"
	"github.com/dibs/dibs/internal/store/redisnode"
)

const (
	maxBatch = 128

	// pollInterval is for waits that no signal will end: behind another library's
	// lock, or without a subscription.
	pollInterval = 50 * time.Millisecond
)

// store is one client's driver.Driver. Renewing, recording and inspecting are the node's.
type store struct {
	*redisnode.Node
	*redisnode.Recovery
	clientID string
	signals  *redisnode.Subscription
	lanes    sync.Map // of lane to *batch.Batcher[*op]
}

func newStore(node *redisnode.Node, recovery *redisnode.Recovery, listener driver.Listener) *store {
	if node.Replicas > 0 {
		listener = confirming{listener}
	}
	return &store{Node: node, Recovery: recovery, clientID: listener.ID(), signals: node.Subscription(listener)}
}

// confirming makes a waiter ask again for a lock that it was handed, because only a WAIT
// after the waiter's own write shows that the replicas know.
type confirming struct{ driver.Listener }

func (l confirming) Granted(handOff driver.HandOff) { l.Wake(handOff.ID) }

// lane keeps ops apart that must not wait for each other: those of different
// shards, and releases from acquires that wait for replicas.
type lane struct {
	shard   string
	confirm bool
}

func (s *store) do(o *op, pre *redisnode.Precondition) error {
	return redisnode.RetryTransient(context.Background(), func() error {
		key := lane{s.Shard(o.name), s.Replicas > 0 && o.terms != ""}
		ops, ok := s.lanes.Load(key)
		if !ok {
			ops, _ = s.lanes.LoadOrStore(key, batch.NewPipelined(maxBatch, s.send))
		}
		o.call, o.pre = nil, pre
		ops.(*batch.Batcher[*op]).Do(o)
		if o.call == nil {
			return nil
		}
		return o.call.Err
	})
}

func (s *store) Capabilities() driver.Capabilities {
	return driver.Capabilities{Tickets: true, Brief: true, Recovery: s.RecoveryTime()}
}

func (s *store) Acquire(ctx context.Context, req driver.Request) (driver.Reply, error) {
	if req.Brief {
		return s.acquireBriefly(req)
	}
	if ctx.Err() != nil {
		return driver.Reply{}, driver.ErrNotSent
	}
	o := s.acquireOp(ctx, req)
	err := s.WithPrecondition(req.Name, func(pre *redisnode.Precondition) error {
		if err := refusal(pre); err != nil {
			return err
		}
		return s.do(o, pre)
	})
	if err != nil || o.call == nil {
		return driver.Reply{}, s.NotSentIfUnconnected(cmp.Or(err, driver.ErrNotSent))
	}
	return s.replyTo(o)
}

func (s *store) acquireBriefly(req driver.Request) (driver.Reply, error) {
	o := s.acquireOp(context.Background(), req)
	o.pre = s.Precondition(req.Name)
	sent := o.pre.Err() == nil && s.RunBriefly(s.batchCall([]*op{o}, []int{0}))
	if !sent || redisnode.IsUnchecked(o.call.Err) {
		return driver.Reply{}, driver.ErrNotSent
	}
	return s.replyTo(o)
}

func (s *store) replyTo(o *op) (driver.Reply, error) {
	result, err := o.call.Result(o.position)
	if err != nil {
		return driver.Reply{}, s.NotSentIfUnconnected(err)
	}
	switch token := result.(type) {
	case int64:
		return driver.Reply{Granted: true, Token: token}, o.call.Unconfirmed
	case string:
		number, err := strconv.ParseInt(token, 10, 64)
		return driver.Reply{Granted: true, Token: number}, cmp.Or(err, o.call.Unconfirmed)
	}
	expiresIn, holder, ok := redisnode.ParseObstacle(result)
	if !ok {
		return driver.Reply{}, redisnode.Unexpected(result)
	}
	if o.barred != nil {
		return barredReply(o.barred)
	}
	reply := driver.Reply{Holder: holder, RetryIn: time.Duration(max(expiresIn, 1)) * time.Millisecond}
	switch {
	case expiresIn < 0:
		reply.RetryIn = pollInterval
	case o.waits && !s.signals.Ensure():
		reply.RetryIn = min(reply.RetryIn, pollInterval)
	}
	return reply, nil
}

func (s *store) Release(_ context.Context, req driver.Request) (missing bool, err error) {
	o := s.releaseOp(req.Name, req.ID)
	if req.InDoubt {
		o.id, o.inDoubt = "?"+req.ID, true
	}
	// The outcome of the last try is in o.call.
	_ = s.WithPrecondition(req.Name, func(pre *redisnode.Precondition) error { return s.do(o, pre) })
	if redisnode.IsUnchecked(o.call.Err) { // the server cannot be checked, so release without a hand-off
		_ = s.do(o, redisnode.NoGrants)
	}
	found, err := o.call.Flag(o.position)
	return !found && err == nil, err
}

func (s *store) Break(_ context.Context, name, id string) (bool, error) {
	o := s.releaseOp(name, "!"+id)
	err := s.WithPrecondition(name, func(pre *redisnode.Precondition) error {
		if err := pre.Err(); err != nil {
			return driver.NotSent(err)
		}
		return redisnode.RetryTransient(context.Background(), func() error {
			o.pre = pre
			// A batch goes by its last op's precondition, which could let this break into a recovery.
			s.send([]*op{o})
			return o.call.Err
		})
	})
	if err != nil {
		return false, err
	}
	return o.call.Flag(o.position)
}

func (s *store) Close() error {
	s.Node.Close() // first, to interrupt a subscription that is still connecting
	s.signals.Close()
	return nil
}
