package main

import (
	"context"
	"crypto/rand"
	"errors"
	"math"
	"strconv"
	"sync"
	"time"

	bsm "github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"

	_ "github.com/dibs/dibs/backend/redislock"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

func startRedis(t rig.T) store {
	server := redisrig.Start(t)
	peers := func(w workload, via route) []contender {
		addr := via(server.Addr)
		limit := viaBareCommands(addr)
		if w.names.contended() {
			limit = viaMutex()
		}
		return []contender{viaRedsync(addr), viaBSM(addr), viaRueidis(addr), limit}
	}
	return store{url: server.URL(), addrs: []string{server.Addr}, peers: peers, serverCPU: redisCPU(t, server.Addr)}
}

func startCluster(t rig.T) store {
	return store{url: redisrig.StartCluster(t, redisrig.Options{}).URL()}
}

// redisCPU reads the CPU time that these servers have used.
func redisCPU(t rig.T, addrs ...string) func() time.Duration {
	var clients []*redis.Client
	for _, addr := range addrs {
		clients = append(clients, connectRedis(t, addr))
	}
	return func() (used time.Duration) {
		for _, client := range clients {
			info := client.InfoMap(background, "cpu")
			for _, item := range []string{"used_cpu_sys", "used_cpu_user"} {
				seconds, err := strconv.ParseFloat(info.Item("CPU", item), 64)
				check(t, errors.Join(info.Err(), err))
				used += time.Duration(seconds * float64(time.Second))
			}
		}
		return used
	}
}

// viaRedsync keeps redsync's own retry delays, and lifts its limit of 32 tries.
func viaRedsync(addrs ...string) contender {
	return contender{"redsync", func(t rig.T) lockFunc {
		var pools []redsyncredis.Pool
		for _, addr := range addrs {
			pools = append(pools, goredis.NewPool(connectRedis(t, addr)))
		}
		locks := redsync.New(pools...)
		return func(ctx context.Context, name string, inside func()) error {
			mutex := locks.NewMutex(name, redsync.WithExpiry(peerTTL), redsync.WithTries(math.MaxInt))
			if err := mutex.LockContext(ctx); err != nil {
				return err
			}
			inside()
			if released, err := mutex.UnlockContext(ctx); !released {
				return err
			}
			return nil
		}
	}}
}

func viaBSM(addr string) contender {
	return contender{"bsm/redislock", func(t rig.T) lockFunc {
		locks := bsm.New(connectRedis(t, addr))
		options := &bsm.Options{RetryStrategy: bsm.LinearBackoff(time.Millisecond)}
		return func(ctx context.Context, name string, inside func()) error {
			lock, err := locks.Obtain(ctx, name, peerTTL, options)
			if err != nil {
				return err
			}
			inside()
			return lock.Release(ctx)
		}
	}}
}

func viaRueidis(addr string) contender {
	return contender{"rueidislock", func(t rig.T) lockFunc {
		locks, err := rueidislock.NewLocker(rueidislock.LockerOption{
			ClientOption: rueidis.ClientOption{InitAddress: []string{addr}},
			KeyMajority:  1, KeyValidity: peerTTL, NoLoopTracking: true,
		})
		check(t, err)
		stop := sync.OnceFunc(locks.Close)
		t.Cleanup(stop)
		time.AfterFunc(leadIn+*duration+stallTimeout, stop) // it can stall on Redis 7.0, where no context would end the wait
		return func(ctx context.Context, name string, inside func()) error {
			_, unlock, err := locks.WithContext(ctx, name)
			if err != nil {
				return err
			}
			inside()
			unlock()
			return nil
		}
	}}
}

var deleteIfOwn = redis.NewScript(`return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1]) or 0`)

// viaBareCommands is the least that a Redis lock can do. It cannot wait.
func viaBareCommands(addr string) contender {
	return contender{"bare commands", func(t rig.T) lockFunc {
		client, owner := connectRedis(t, addr), rand.Text()
		return func(ctx context.Context, name string, inside func()) error {
			if err := client.Do(ctx, "set", name, owner, "nx", "px", peerTTL.Milliseconds()).Err(); err != nil {
				return err
			}
			inside()
			return deleteIfOwn.Run(ctx, client, []string{name}, owner).Err()
		}
	}}
}

// viaMutex is the limit for contended names: the work alone, with no network in the lock.
func viaMutex() contender {
	var mutexes sync.Map
	return contender{"sync.Mutex", func(rig.T) lockFunc {
		return func(_ context.Context, name string, inside func()) error {
			stored, _ := mutexes.LoadOrStore(name, new(sync.Mutex))
			mutex := stored.(*sync.Mutex)
			mutex.Lock()
			defer mutex.Unlock()
			inside()
			return nil
		}
	}}
}
