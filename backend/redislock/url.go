package redislock

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/redisnode"
	"github.com/dibs/dibs/internal/storeurl"
)

func init() { driver.Register(open, "redis", "rediss", "redis+unix", "unix") }

func open(ctx context.Context, rawURL string, listener driver.Listener) (driver.Driver, error) {
	options, c, err := parseURL(rawURL)
	if err != nil {
		return nil, err
	}
	client := redis.NewClient(options)
	s, err := newStore(client, c, listener)
	if err == nil {
		err = ping(ctx, client, options.Addr)
	}
	if err != nil {
		_ = client.Close()
		return nil, err
	}
	return owning{s, client}, nil
}

func ping(ctx context.Context, client redis.UniversalClient, addr string) error {
	ctx, cancel := context.WithTimeout(ctx, driver.CallTimeout)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { _ = client.Close() }) // go-redis sleeps through a cancellation
	err := client.Ping(ctx).Err()
	switch {
	case !stop():
		return fmt.Errorf("redis at %s did not answer: %w", addr, ctx.Err())
	case err != nil && !redis.IsPermissionError(err): // a user who may not PING has still logged in
		return fmt.Errorf("redis at %s: %w", addr, err)
	}
	return nil
}

// owning is a store whose client was opened from a URL.
type owning struct {
	driver.Driver
	client redis.UniversalClient
}

func (o owning) Close() error {
	err := o.client.Close() // first, so that it interrupts a subscription that is connecting
	return errors.Join(o.Driver.Close(), err)
}

func parseURL(rawURL string) (*redis.Options, config, error) {
	var c config
	u, err := storeurl.Parse(rawURL, redisnode.DefaultPort)
	if err != nil {
		return nil, c, err
	}
	if c.prefix, err = redisnode.TakePrefix(u); err != nil {
		return nil, c, err
	}
	tlsConfig, err := u.TakeTLS(u.Scheme == "rediss")
	if err != nil {
		return nil, c, err
	}

	network, addr, database := "tcp", "localhost:6379", strings.Trim(u.Path, "/")
	switch {
	case strings.HasSuffix(u.Scheme, "unix"):
		if len(u.Hosts) > 0 || u.Path == "" {
			return nil, c, driver.Invalidf("a socket's URL has three slashes and then its path: %s:///run/redis.sock", u.Scheme)
		}
		network, addr, database = "unix", u.Path, ""
	case len(u.Hosts) > 1:
		return nil, c, driver.Invalidf("%s:// takes one host; for several, say what they are with redis+sentinel://, redis+cluster:// or redlock://", u.Scheme)
	case len(u.Hosts) == 1:
		addr = u.Hosts[0]
	}
	options, err := redisnode.ClientOptions(u, database, tlsConfig)
	if err != nil {
		return nil, c, err
	}
	options.Network, options.Addr = network, addr
	return options, c, nil
}
