package redisnode

import (
	"context"
	_ "embed"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// poolPatience is how long a renewal waits for a connection of the shared pool.
	poolPatience = 20 * time.Millisecond

	// crowdedFor is how long renewals then go straight to the spare pool.
	crowdedFor = time.Second
)

// PrimarySource is the part of a script that defines refusal_of_replica.
//
//go:embed lua/primary.lua
var PrimarySource string

// server is the connections to one primary: a pool that anybody may fill, and a
// spare one for renewals alone (G10). Renewals try the shared one first, since
// only that has the caller's hooks and hears of a failover from its sentinels.
type server struct {
	shared    redis.UniversalClient
	openSpare func() *redis.Client // nil if the shared client hides its options

	mu        sync.Mutex
	spare     *redis.Client // nil until it is needed
	crowdedAt time.Time

	closed atomic.Bool
}

// exchange is some round trips that may be made again if they fail.
type exchange func(context.Context, redis.UniversalClient) error

func (s *server) use(ctx context.Context, work exchange) error {
	if s.closed.Load() {
		return redis.ErrClosed
	}
	if _, renewal := graceOf(ctx); !renewal || s.openSpare == nil {
		return pastReplicas(ctx, s.shared, work)
	}
	s.mu.Lock()
	crowdedAt := s.crowdedAt
	s.mu.Unlock()
	if time.Since(crowdedAt) > crowdedFor {
		err := s.useSharedIfFree(ctx, work)
		if !unanswered(err) || errors.Is(err, redis.ErrClosed) || ctx.Err() != nil {
			return err
		}
		crowdedAt = time.Now()
	}
	spare, err := s.sparePool()
	if err != nil {
		return err
	}
	if err = pastReplicas(ctx, spare, work); unanswered(err) {
		crowdedAt = time.Time{}
	}
	s.mu.Lock()
	s.crowdedAt = crowdedAt
	s.mu.Unlock()
	if unanswered(err) && ctx.Err() == nil { // the server may be out of reach without the caller's hooks
		return pastReplicas(ctx, s.shared, work)
	}
	return err
}

// useSharedIfFree cancels in place of a deadline, which would also end the wait for the reply.
func (s *server) useSharedIfFree(ctx context.Context, work exchange) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(poolPatience, cancel).Stop()
	return pastReplicas(ctx, s.shared, work)
}

func (s *server) sparePool() (*redis.Client, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Load() {
		return nil, redis.ErrClosed
	}
	if s.spare == nil {
		s.spare = s.openSpare()
	}
	return s.spare, nil
}

func (s *server) closeSpare() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Store(true); s.spare != nil {
		_ = s.spare.Close()
	}
}

func (s *server) close() {
	_ = s.shared.Close()
	s.closeSpare()
}

// pastReplicas gets through the connections that still lead to a former primary.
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

// unanswered is true of a failure that is not the server's own reply.
func unanswered(err error) bool {
	if err == nil {
		return false
	}
	_, replied := errors.AsType[redis.Error](err)
	return !replied && !errors.Is(err, errUnconfirmed)
}

// failoverAddr is what the options of a client that asks sentinels have for an address.
const failoverAddr = "FailoverClient"

// spareOptions reach the server of a caller's client as that does, without its limits.
func spareOptions(o *redis.Options) *redis.Options {
	spare := ownOptions(&redis.Options{
		Network: o.Network, Addr: o.Addr, DB: o.DB, ClientName: o.ClientName, Protocol: o.Protocol,
		Dialer: o.Dialer, DialTimeout: o.DialTimeout, OnConnect: o.OnConnect, TLSConfig: o.TLSConfig,
		Username: o.Username, Password: o.Password, AuthEmptyPassword: o.AuthEmptyPassword,
		CredentialsProvider: o.CredentialsProvider, CredentialsProviderContext: o.CredentialsProviderContext,
		StreamingCredentialsProvider: o.StreamingCredentialsProvider,
		ConnMaxIdleTime:              time.Minute, ConnMaxLifetime: o.ConnMaxLifetime,
	})
	if o.Addr == failoverAddr {
		// A deposed primary may still take writes, and only dialing asks the sentinels.
		spare.ConnMaxLifetime = crowdedFor
	}
	return spare
}
