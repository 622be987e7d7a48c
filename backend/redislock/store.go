package redislock

import (
	"context"
	_ "embed"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs/internal/batch"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/redisnode"
)

//go:embed lua/step.lua
var stepSource string

var stepScript = redisnode.NewScript(stepSource)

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

// step is one operation of step.lua.
type step struct {
	name string
	args []any

	call     *redisnode.Call
	position int
}

func (s *store) do(name string, args ...any) *step {
	st := &step{name: name, args: args}
	s.steps.Do(st)
	return st
}

func (s *store) send(steps []*step) {
	groups := s.Group(len(steps), func(i int) string { return steps[i].name })
	calls := make([]*redisnode.Call, len(groups))
	for g, group := range groups {
		call := &redisnode.Call{
			Script: stepScript,
			Keys:   append(make([]string, 0, 1+3*len(group)), s.Counter(s.Slot(steps[group[0]].name), "token")),
			Args:   append(make([]any, 0, 1+5*len(group)), s.ChannelPrefix()),
		}
		for position, i := range group {
			st := steps[i]
			call.Keys, call.Args = s.AppendLockKeys(call.Keys, st.name), append(call.Args, st.args...)
			st.call, st.position = call, position
		}
		calls[g] = call
	}
	s.Run(context.Background(), calls...)
}

func (s *store) Acquire(_ context.Context, req driver.Request) (driver.Reply, error) {
	operation := "try"
	if req.Wait {
		operation = "wait"
	}
	st := s.do(req.Name, operation, req.ID, req.TTL.Milliseconds(), req.Stamp, redisnode.Terms(req))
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
	reply := driver.Reply{RetryIn: time.Duration(expiresIn) * time.Millisecond}
	if holder, ok := redisnode.ParseHolder(value, 0); ok {
		reply.Holder = &holder.Owner
	}
	if expiresIn < 0 || req.Wait && !s.signals.Ensure() && reply.RetryIn > pollInterval {
		reply.RetryIn = pollInterval
	}
	return reply, nil
}

func (s *store) Release(_ context.Context, req driver.Request) (missing bool, err error) {
	st := s.do(req.Name, "release", req.ID)
	found, err := st.call.Flag(st.position)
	return !found && err == nil, err
}

func (s *store) Break(_ context.Context, name, id string) (bool, error) {
	st := s.do(name, "break", id)
	return st.call.Flag(st.position)
}

func (s *store) Close() error {
	s.signals.Close()
	return nil
}
