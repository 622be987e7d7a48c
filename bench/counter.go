package main

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

// counter is the data that the contended cases protect. It has a Redis of its
// own, so that the lock's server does only the locking.
type counter struct{ addr string }

func newCounter(t rig.T) *counter { return &counter{redisrig.Start(t).Addr} }

// open resets the counters. increment is a GET and a SET of a name's, which loses updates
// unless a lock keeps callers apart.
func (c *counter) open(t rig.T, delay time.Duration) (increment func(name string), lost func() int) {
	addr := c.addr
	if delay > 0 {
		addr = store{addrs: []string{addr}}.proxied(t).delayed(delay).route(addr)
	}
	client := connectRedis(t, addr)
	check(t, client.FlushAll(background).Err())
	var made atomic.Int64
	increment = func(name string) {
		n, err := client.Get(background, name).Int()
		if (err == nil || errors.Is(err, redis.Nil)) && client.Set(background, name, n+1, 0).Err() == nil {
			made.Add(1)
		}
	}
	lost = func() int {
		names, err := client.Keys(background, "*").Result()
		check(t, err)
		missing := int(made.Load())
		for _, name := range names {
			n, err := client.Get(background, name).Int()
			check(t, err)
			missing -= n
		}
		return missing
	}
	return increment, lost
}

func connectRedis(t rig.T, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr, PoolSize: 64})
	t.Cleanup(func() { _ = client.Close() })
	return client
}
