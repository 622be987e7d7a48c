package redisnode

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

// maxSessions bounds the connections that one call without scripts takes.
const maxSessions = 4

// Command is a Redis command and its arguments.
type Command []any

// Session is one connection to a primary, for transactions.
type Session struct {
	// Unconfirmed is set by a Commit that too few replicas confirmed.
	Unconfirmed error

	// AwaitReplicas is as in Call.
	AwaitReplicas int

	node     *Node
	ctx      context.Context
	conn     *redis.Tx
	unused   string // a key of the slot
	asking   bool
	watching bool
}

// Transact runs work on the server that has key. It runs it again if a watched
// key changed or the slot moved, for driver.CallTimeout at most.
func (n *Node) Transact(ctx context.Context, purpose Purpose, key string, work func(*Session) error) error {
	ctx, cancel := bounded(ctx)
	defer cancel()
	return RetryTransient(ctx, func() error {
		return n.onPrimary(ctx, purpose, key, func(ctx context.Context, client redis.UniversalClient, asking bool) error {
			return n.session(ctx, client, slotOf(key), asking, work)
		})
	})
}

func (n *Node) session(ctx context.Context, client redis.UniversalClient, slot Slot, asking bool, work func(*Session) error) error {
	if err := n.transactionRefusal(); err != nil {
		return err
	}
	return client.Watch(ctx, func(conn *redis.Tx) error {
		s := &Session{node: n, ctx: ctx, conn: conn, unused: n.unusedKey(slot), asking: asking}
		defer s.unwatch()
		return work(s)
	})
}

// unwatch goes through even after the deadline: the connection may be the caller's.
func (s *Session) unwatch() {
	if s.watching {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		s.conn.Unwatch(ctx)
	}
}

func (s *Session) queue(pipeline redis.Pipeliner, command Command) *redis.Cmd {
	if s.asking {
		pipeline.Do(s.ctx, "asking")
	}
	return pipeline.Do(s.ctx, command...)
}

// Watch watches keys, reads them and the unwatched ones, and sends more, in one round trip.
// A value is empty if its key is absent or no string. The replies to more have their own errors.
func (s *Session) Watch(keys, unwatched []string, more ...Command) (values []string, _ []*redis.Cmd, _ error) {
	watch, read := Command{"watch"}, Command{"mget"}
	for _, key := range slices.Concat(keys, unwatched) {
		read = append(read, key)
	}
	watch = append(watch, read[1:1+len(keys)]...)
	if len(keys) == 0 {
		watch = append(watch, s.unused)
	}
	pipeline := s.conn.Pipeline()
	// A replica may have old data. go-redis hangs up on one that refuses a pipeline's first command.
	write := pipeline.Do(s.ctx, "del", s.unused)
	replies := []*redis.Cmd{s.queue(pipeline, watch), s.queue(pipeline, read)}
	for _, command := range more {
		replies = append(replies, s.queue(pipeline, command))
	}
	s.watching = true
	execute(s.ctx, pipeline)
	if redis.IsReadOnlyError(write.Err()) {
		return nil, nil, write.Err()
	}
	items, _ := replies[1].Slice()
	if err := FirstError(replies[:2]); err != nil || len(items) != len(read)-1 {
		return nil, nil, cmp.Or(err, Unexpected(items))
	}
	for _, item := range items {
		value, _ := item.(string)
		values = append(values, value)
	}
	return values, replies[2:], nil
}

// Commit runs the commands in one transaction, unless a watched key has changed,
// and returns their results. With confirm it also waits for the replicas.
func (s *Session) Commit(confirm bool, commands ...Command) ([]any, error) {
	pipeline := s.conn.Pipeline()
	replies := []*redis.Cmd{s.queue(pipeline, Command{"multi"})} // its ASKING lasts until EXEC
	for _, command := range commands {
		replies = append(replies, pipeline.Do(s.ctx, command...))
	}
	exec := pipeline.Do(s.ctx, "exec")
	var wait *redis.Cmd
	if confirm {
		wait = s.node.wait(s.ctx, pipeline, max(s.node.Replicas, s.AwaitReplicas))
	}
	execute(s.ctx, pipeline)
	s.watching = s.watching && replies[0].Err() != nil
	s.Unconfirmed = s.node.shortfall(wait)
	if err := FirstError(replies); err != nil {
		return nil, err
	}
	results, err := exec.Slice()
	switch {
	case errors.Is(err, redis.Nil):
		return nil, redis.TxFailedErr
	case err == nil && len(results) != len(commands):
		return nil, Unexpected(results)
	}
	return results, err
}

// Signal wakes the waiter with this ID, if channels are allowed.
func (s *Session) Signal(id string) {
	s.conn.Publish(s.ctx, s.node.ChannelPrefix()+driver.ClientOf(id), id)
}

// FirstError does not take an empty reply for an error.
func FirstError[C redis.Cmder](replies []C) error {
	for _, reply := range replies {
		if err := reply.Err(); err != nil && !errors.Is(err, redis.Nil) {
			return err
		}
	}
	return nil
}

// InParallel runs work on every item, a few at a time.
func InParallel[T any](items []T, work func(T)) {
	background.Each(len(items), maxSessions, func(i int) { work(items[i]) })
}
