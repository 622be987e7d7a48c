package redislock_test

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/redislock"
	"github.com/dibs/dibs/internal/drivertest"
	"github.com/dibs/dibs/internal/rig/redisrig"
)

var prefixes atomic.Int64

func newPrefix() string { return "t" + strconv.FormatInt(prefixes.Add(1), 10) + ":" }

func connect(t *testing.T, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func residue(t *testing.T, client *redis.Client, prefix string) []string {
	keys, err := client.Keys(context.Background(), prefix+"*").Result()
	if err != nil {
		t.Fatal(err)
	}
	return slices.DeleteFunc(keys, func(key string) bool { return strings.HasSuffix(key, "token") })
}

func TestConformance(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	admin := connect(t, server.Addr)
	drivertest.Run(t, drivertest.Harness{Networked: true, NewStore: func(*testing.T) drivertest.Store {
		prefix := newPrefix()
		return drivertest.Store{
			Backend: func(t *testing.T, route drivertest.Route) dibs.Backend {
				return redislock.New(connect(t, route(server.Addr)), redislock.WithPrefix(prefix))
			},
			Residue: func(t *testing.T) []string { return residue(t, admin, prefix) },
		}
	}})
}
