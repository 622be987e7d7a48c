package redisnode

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs/internal/store/background"
)

const (
	// preferSpareFor is how long calls go straight to a spare pool once they have needed it.
	preferSpareFor = time.Second

	// echoTimeout bounds each half of the test of where a spare pool leads.
	echoTimeout = 500 * time.Millisecond
)

// errNoSpare says that a call was not sent on a spare pool.
var errNoSpare = errors.New("dibs's own connections may not lead to the server of the Redis client")

// spare is a pool that dibs opens for when the pool of the shared client is full.
type spare struct {
	preferredAt atomic.Pointer[time.Time] // nil unless calls have needed it

	mu     sync.Mutex
	pool   *redis.Client // nil until it is needed
	client redis.UniversalClient

	// The caller's client may have a hook that dials another address, which a spare pool
	// cannot run. tested says that echo found no sign of that, and sameServer that echo
	// proved that both reach one server.
	tested, sameServer bool
}

// drop closes the pool. The next call opens another, unless the server is closed.
func (p *spare) drop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pool != nil {
		_ = p.pool.Close()
	}
	p.pool = nil
	p.preferredAt.Store(nil)
}

// spareClient returns the client of p, if a call of this purpose may use it.
func (s *server) spareClient(ctx context.Context, purpose Purpose, p *spare) (redis.UniversalClient, error) {
	p.mu.Lock()
	if s.closed.Load() {
		p.mu.Unlock()
		return nil, redis.ErrClosed
	}
	if p.pool == nil {
		p.pool = s.openSpare()
		if s.hooked != nil {
			p.client = withHooksOf(s.hooked, p.pool)
		} else {
			p.client, p.tested, p.sameServer = p.pool, true, true // it is made as the shared one was
		}
	}
	pool, client, tested, sameServer := p.pool, p.client, p.tested, p.sameServer
	p.mu.Unlock()

	if !tested {
		tested, sameServer = s.echo(ctx, pool)
		if !tested || ctx.Err() != nil {
			return nil, errNoSpare
		}
		p.mu.Lock()
		p.tested, p.sameServer = true, sameServer
		p.mu.Unlock()
	}
	if !sameServer && !purpose.upkeep {
		return nil, errNoSpare
	}
	return client, nil
}

// echo publishes on pool to a subscriber of the shared client, which needs no connection
// of the full pool. Where channels are denied it passes without proof.
func (s *server) echo(ctx context.Context, pool *redis.Client) (passed, heard bool) {
	channel := s.channelPrefix() + rand.Text()
	ctx, cancel := context.WithTimeout(ctx, 2*echoTimeout)
	defer cancel()
	heard, err := background.Abandonable(ctx, func() (bool, error) {
		pubsub := s.shared.Subscribe(ctx, channel)
		defer func() { _ = pubsub.Close() }()
		if _, err := pubsub.ReceiveTimeout(ctx, echoTimeout); err != nil {
			return false, nil
		}
		switch err := pool.Publish(ctx, channel, "").Err(); {
		case denied(err):
			return false, nil
		case err != nil:
			return false, err
		}
		_, err := pubsub.ReceiveTimeout(ctx, echoTimeout)
		return err == nil, err
	})
	return err == nil, heard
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
		spare.ConnMaxLifetime = preferSpareFor
	}
	return spare
}
