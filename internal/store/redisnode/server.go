package redisnode

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// poolTimeout is how long a call waits for a connection of a shared pool that may be full.
const poolTimeout = 20 * time.Millisecond

// server is the connections to one primary: a pool that anybody may fill, a spare one for
// renewals alone (G10), and a spare one for other calls. Each call tries the shared one
// first, since only that hears of a failover from its sentinels.
type server struct {
	shared    redis.UniversalClient
	openSpare func() *redis.Client // nil if the shared client hides its options

	// Of a shared client that may have hooks which the spare pools lack:
	hooked        *redis.Client
	channelPrefix func() string

	forRenewals, forOthers spare

	closed atomic.Bool
}

// exchange is some round trips. It is made again if its error shows that it had no
// effect, and that of a renewal also if it got no answer.
type exchange func(context.Context, redis.UniversalClient) error

var errPoolFull = errors.New("every connection in the pool of the Redis client is in use")

func (s *server) use(ctx context.Context, purpose Purpose, work exchange) error {
	if s.closed.Load() {
		return redis.ErrClosed
	}
	if s.openSpare == nil || !purpose.renewal && !s.atLimit() {
		return pastReplicas(ctx, s.shared, work)
	}
	spare, repeatable := &s.forOthers, unsent
	if purpose.renewal {
		spare, repeatable = &s.forRenewals, unanswered
	}
	final := func(err error) bool { return !repeatable(err) || errors.Is(err, redis.ErrClosed) || ctx.Err() != nil }
	if at := spare.preferredAt.Load(); at == nil || time.Since(*at) >= preferSpareFor {
		if err := s.useSharedIfFree(ctx, work); final(err) {
			return err
		}
		spare.preferredAt.Store(new(time.Now()))
	}
	client, err := s.spareClient(ctx, purpose, spare)
	if err == nil {
		err = pastReplicas(ctx, client, work)
	}
	if repeatable(err) {
		spare.preferredAt.Store(nil)
	}
	if final(err) {
		return err
	}
	// The server may be out of reach without the caller's dial hooks.
	err = pastReplicas(ctx, pipelined{s.shared}, work)
	if errors.Is(err, context.DeadlineExceeded) && s.atLimit() {
		return fmt.Errorf("%w: %w", errPoolFull, err)
	}
	return err
}

// atLimit reports whether the shared pool can open no further connection. Only then
// is a call worth the timer of useSharedIfFree.
func (s *server) atLimit() bool {
	client, ok := s.shared.(*redis.Client)
	if !ok {
		return false
	}
	options, open := client.Options(), int(client.PoolStats().TotalConns)
	return open >= options.PoolSize || options.MaxActiveConns > 0 && open >= options.MaxActiveConns
}

// useSharedIfFree gives up if no connection comes free within poolTimeout. It cancels the
// context, because a deadline would also end the wait for the reply.
func (s *server) useSharedIfFree(ctx context.Context, work exchange) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(poolTimeout, cancel).Stop()
	return pastReplicas(ctx, s.shared, work)
}

// pipelined sends single commands as pipelines, for which go-redis has a pool of its own.
type pipelined struct{ redis.UniversalClient }

func (p pipelined) Process(ctx context.Context, cmd redis.Cmder) error {
	err := sendAll(ctx, p.UniversalClient, cmd)
	cmd.SetErr(err)
	return err
}

func (s *server) closeSpare() {
	s.closed.Store(true)
	s.forRenewals.drop()
	s.forOthers.drop()
}

func (s *server) close() {
	_ = s.shared.Close()
	s.closeSpare()
}

// pastReplicas repeats work until no connection of the pool leads to a former primary.
// go-redis closes each when it is answered READONLY, and then dials anew.
func pastReplicas(ctx context.Context, client redis.UniversalClient, work exchange) error {
	err := work(ctx, client)
	if !redis.IsReadOnlyError(err) {
		return err
	}
	for tries := openConnections(client) + 1; tries > 0 && redis.IsReadOnlyError(err); tries-- {
		err = work(ctx, client)
	}
	return err
}
