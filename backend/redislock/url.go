package redislock

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/redisnode"
	"github.com/dibs/dibs/internal/store/storeurl"
)

func init() {
	driver.Register(open, "redis", "rediss", "redis+unix", "unix", "redis+sentinel", "rediss+sentinel", "redis+cluster", "rediss+cluster")
	driver.Alias("redis", "valkey")
	driver.Alias("rediss", "valkeys", "redis+ssl", "redis+tls")
	driver.Alias("redis+unix", "valkey+unix", "redis+socket", "redis-socket")
	for _, topology := range []string{"sentinel", "cluster"} {
		driver.Alias("redis+"+topology, "valkey+"+topology, "redis-"+topology)
		driver.Alias("rediss+"+topology, "valkeys+"+topology, "rediss-"+topology)
	}
}

func open(ctx context.Context, rawURL string, listener driver.Listener, _ driver.OpenOptions) (driver.Driver, error) {
	u, err := parseURL(rawURL)
	if err != nil {
		return nil, err
	}
	c := takeConfig(u)
	to, err := newTarget(u)
	if err != nil {
		return nil, err
	}
	node, err := c.node(to.client)
	if err != nil {
		_ = to.client.Close()
		return nil, err
	}
	node.Owned = to.client
	s := c.newDriver(node, listener)
	if err := to.verify(ctx, node); err != nil {
		_ = s.Close()
		_, topology, _ := strings.Cut(u.Scheme, "+")
		rest := strings.TrimSuffix("+"+topology, "+") + "://"
		return nil, redisnode.Advice(to.options, "write rediss"+rest, "write redis"+rest+" and no TLS parameter").Explain(err)
	}
	return s, nil
}

// verify proves that the store answers, and that it is what the scheme says.
func (to target) verify(ctx context.Context, node *redisnode.Node) error {
	timeout := storeurl.OpenTimeout(to.options.DialTimeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { _ = to.client.Close() }) // go-redis sleeps through a cancellation
	err := node.Connect(ctx)
	for timeout > driver.CallTimeout && errors.Is(err, os.ErrDeadlineExceeded) && ctx.Err() == nil {
		time.Sleep(pollInterval)
		err = node.Connect(ctx) // a sentinel has only a part of the time
	}
	var hello []any
	if _, cluster := to.client.(*redis.ClusterClient); err == nil && !cluster {
		hello = redisnode.Flatten(node.Client.Do(ctx, "hello").Val())
	}
	switch addr := to.options.Addr; {
	case !stop():
		return fmt.Errorf("redis at %s did not answer: %w", addr, ctx.Err())
	case driver.Refused(err):
		return err
	case errors.Is(err, redis.Nil):
		return fmt.Errorf("the sentinels at %s know no primary of that name", addr)
	case err != nil:
		return fmt.Errorf("redis at %s: %w", addr, err)
	case slices.Contains(hello, "cluster"):
		return driver.Invalidf("redis at %s is a cluster node: use redis+cluster://%[1]s", addr)
	case slices.Contains(hello, "sentinel"):
		return driver.Invalidf("redis at %s is a sentinel: use redis+sentinel://%[1]s/NAME, with the name of its primary", addr)
	}
	return nil
}

func takeConfig(u *storeurl.URL) config {
	text := u.TakeString("replicas", "0")
	replicas, err := strconv.Atoi(text)
	if err != nil {
		u.Failf("the URL parameter replicas must be a number, not %q", text)
	}
	return config{
		prefix: redisnode.TakePrefix(u), replicas: replicas, noScripts: !u.TakeBool("scripts", true),
		recovery: u.TakeRecovery(), evictionAllowed: redisnode.TakeEviction(u),
	}
}
