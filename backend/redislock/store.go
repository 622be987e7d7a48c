package redislock

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs/internal/batch"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/redisnode"
)

const (
	// With two lanes the client prepares one batch while the server runs another.
	lanes    = 2
	maxBatch = 128

	// pollInterval is for waits that no signal will end: behind another library's
	// lock, or without a subscription.
	pollInterval = 50 * time.Millisecond
)

// store is one client's driver.Driver. Renewing, recording and inspecting are the node's.
type store struct {
	*redisnode.Node
	signals *redisnode.Subscription
	steps   *batch.Batcher[*step]
}

func newStore(client redis.UniversalClient, c config, listener driver.Listener) (*store, error) {
	node, err := redisnode.New(client, c.prefix)
	if err != nil {
		return nil, err
	}
	s := &store{Node: node, signals: node.Subscription(listener)}
	s.steps = batch.New(lanes, maxBatch, s.send)
	return s, nil
}

func (s *store) Acquire(_ context.Context, req driver.Request) (driver.Reply, error) {
	st := s.acquireStep(req)
	s.steps.Do(st)
	result, err := st.call.Result(st.position)
	if err != nil {
		return driver.Reply{}, err
	}
	if token, granted := result.(int64); granted {
		return driver.Reply{Granted: true, Token: token}, nil
	}
	obstacle, _ := result.([]any)
	if len(obstacle) != 2 {
		return driver.Reply{}, redisnode.Unexpected(result)
	}
	expiresIn, _ := obstacle[0].(int64)
	value, _ := obstacle[1].(string)
	reply := driver.Reply{RetryIn: time.Duration(max(expiresIn, 1)) * time.Millisecond}
	if holder, ok := redisnode.ParseHolder(value, 0); ok {
		reply.Holder = &holder.Owner
	}
	if expiresIn < 0 || req.Wait && !s.signals.Ensure() && reply.RetryIn > pollInterval {
		reply.RetryIn = pollInterval
	}
	return reply, nil
}

func (s *store) Release(_ context.Context, req driver.Request) (missing bool, err error) {
	st := s.releaseStep(req.Name, req.ID)
	s.steps.Do(st)
	found, err := st.call.Flag(st.position)
	return !found && err == nil, err
}

func (s *store) Break(_ context.Context, name, id string) (bool, error) {
	st := s.releaseStep(name, "!"+id)
	s.steps.Do(st)
	return st.call.Flag(st.position)
}

func (s *store) Close() error {
	s.signals.Close()
	return nil
}
