package redislock_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/redislock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/drivertest"
	"github.com/dibs/dibs/internal/testkit/peek"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

// addUser adds a user who may do anything but what rules take away, and returns its URL.
func addUser(server *redisrig.Server, name string, rules ...string) string {
	server.Must(append([]string{"ACL", "SETUSER", name, "on", ">secret", "~*", "allchannels", "+@all"}, rules...)...)
	return "redis://" + name + ":secret@" + server.Addr
}

// leastCommands are those of docs/backends/redis.md that dibs cannot do without.
const leastCommands = "-@all +eval +evalsha +time +get +mget +getrange +getset +set +del +exists +pexpire +pttl +scan " +
	"+hget +hgetall +hset +hsetnx +hdel +zadd +zrem +zscore +zcount +zrange +zrangebyscore +zrevrangebyscore"

func TestConformanceForAConfinedUser(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	addUser(server, "app", append(strings.Fields(leastCommands), "resetkeys", "~t[0-9]*", "resetchannels")...)
	deployment{[]*redisrig.Server{server}, func(route drivertest.Route) redis.UniversalClient {
		return redis.NewClient(&redis.Options{Addr: route(server.Addr), Username: "app", Password: "secret"})
	}}.conform(t, drivertest.Harness{})
}

func TestADeniedScriptPointsToScriptsOff(t *testing.T) {
	t.Parallel()
	server, renamed := redisrig.Start(t), redisrig.Start(t, "--rename-command", "EVAL", "", "--rename-command", "EVALSHA", "")
	for _, url := range []string{addUser(server, "none", "-@scripting"), addUser(server, "cached", "-eval"), renamed.URL()} {
		wantErr(t, openSession(t, url).try("n"), errors.ErrUnsupported, "?scripts=off")
		openSession(t, url+"?scripts=off").cycle("n")
	}
	confined := openSession(t, addUser(server, "elsewhere", "resetkeys", "~other:*"))
	wantErr(t, confined.try("eval"), dibs.ErrUnavailable, "NOPERM")
}

func TestG1_G7_ClientsWithAndWithoutScriptsShareTheirLocks(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	scripted, plain := openSession(t, server.URL()), openSession(t, server.URL()+"?scripts=off")
	// A counter ahead of the clock leaves the order to the counter alone.
	last := time.Now().Add(time.Hour).UnixMicro()
	server.Must("SET", "lock:\x1ftoken", strconv.FormatInt(last, 10))
	last <<= driver.TurnBits
	for _, pair := range [][2]session{{plain, scripted}, {scripted, plain}, {plain, plain}, {plain, scripted}} {
		lease := pair[0].hold("n")
		if lease.Token() <= last || pair[1].status("n").Holders[0].Token != lease.Token() {
			t.Fatalf("token %d came after %d, and shows as %+v", lease.Token(), last, pair[1].status("n"))
		}
		wantErr(t, pair[1].try("n"), dibs.ErrBusy, "")
		last = lease.Token()
		must(t, lease.Release(t.Context()))
	}

	lease := plain.hold("n")
	waiting := scripted.queue("n")
	if status := plain.status("n"); len(status.Waiters) != 1 {
		t.Fatalf("got %+v", status)
	}
	must(t, errors.Join(lease.Release(t.Context()), <-waiting))

	for _, reader := range []*dibs.Lease{scripted.hold("n", dibs.WithShared()), scripted.hold("n", dibs.WithShared())} {
		wantErr(t, plain.try("n"), dibs.ErrBusy, "")
		must(t, reader.Extend(t.Context()))
		if broken, err := plain.Break(t.Context(), "n", peek.ID(reader)); !broken {
			t.Fatalf("a sharer was not broken: %v", err)
		}
		wantErr(t, reader.Extend(t.Context()), dibs.ErrLost, "")
	}
	must(t, plain.try("n"))

	_, err := scripted.Once(t.Context(), "charge", time.Hour, receipt)
	if result, replayErr := plain.Once(t.Context(), "charge", time.Hour, receipt); !result.Replayed {
		t.Fatalf("got %+v after %v", result, errors.Join(err, replayErr))
	}
	server.Must("SET", "lock:new", "dibs2 unknown")
	wantErr(t, plain.try("new"), errors.ErrUnsupported, "format 2")
}

func TestG5_HoldersAndWaitersSurviveWhatHostsDo(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*redisrig.Server){
		"script flush": func(s *redisrig.Server) { s.Must("SCRIPT", "FLUSH") },
		"dropped connections": func(s *redisrig.Server) {
			s.Must("CLIENT", "KILL", "TYPE", "normal")
			s.Must("CLIENT", "KILL", "TYPE", "pubsub")
		},
		"restart": func(s *redisrig.Server) {
			s.Stop(syscall.SIGTERM)
			s.Restart()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redisrig.Start(t, "--appendonly", "yes")
			for _, way := range bothWays {
				locks := openSession(t, server.URL()+"?"+brief+"&"+way)
				lease := locks.hold("n", lasting)
				waiting := openSession(t, server.URL()+"?"+brief).queue("n")
				fault(server)
				locks.wantKept(lease)
				locks.awaitBusy("n")
				must(t, errors.Join(lease.Release(t.Context()), <-waiting))
			}
		})
	}
}

func TestG6_G7_WithRecoveryOffARestartEndsTheLeaseAndTokensStillRise(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	for _, way := range bothWays {
		locks := openSession(t, server.URL()+"?recovery=0&"+way)
		lease := locks.hold("n", lasting)
		server.Restart()
		wantErr(t, locks.answered(func() error { return lease.Extend(t.Context()) }), dibs.ErrLost, "")
		if token := locks.cycle("n"); token <= lease.Token() {
			t.Fatalf("token %d came after %d", token, lease.Token())
		}
	}
}

func TestG5_AFullServerRenewsAndReleasesButGrantsNothingNew(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t, "--maxmemory-policy", "noeviction")
	locks, plain := openSession(t, server.URL()), openSession(t, server.URL()+"?scripts=off")
	leases := []*dibs.Lease{locks.hold("n"), locks.hold("read", dibs.WithShared()), locks.hold("read", dibs.WithShared()), locks.hold("pool", dibs.WithLimit(2))}
	unscripted := plain.hold("plain", lasting)
	waiting := openSession(t, server.URL()).queue("n")
	server.Must("CONFIG", "SET", "maxmemory", "1")
	server.Must("SCRIPT", "FLUSH")
	for _, client := range []session{locks, plain} {
		wantErr(t, client.try("new"), dibs.ErrUnavailable, "OOM")
	}
	for _, lease := range leases {
		must(t, errors.Join(lease.Extend(t.Context()), lease.Release(t.Context())))
	}
	server.Must("CONFIG", "SET", "maxmemory", "0")
	must(t, errors.Join(<-waiting, unscripted.Release(t.Context())))
	for _, name := range []string{"new", "read", "pool"} {
		locks.hold(name, dibs.WithWait(rig.Timeout))
	}
}

func TestG5_AFullServerReleasesInABatchWithAcquires(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t, "--maxmemory-policy", "noeviction")
	store := openDriver(t, server.URL())
	readers := make([]driver.Request, 200)
	for i := range readers {
		readers[i] = request("read")
		readers[i].Mode = driver.Shared
		_, err := store.Acquire(t.Context(), readers[i])
		must(t, err)
	}
	server.Must("CONFIG", "SET", "maxmemory", "1")
	var calls errgroup.Group
	for i, reader := range readers {
		calls.Go(func() error {
			_, _ = store.Acquire(t.Context(), request(strconv.Itoa(i)))
			_, err := store.Release(t.Context(), reader)
			return err
		})
	}
	must(t, calls.Wait())
}

func TestOnce_AServerThatFillsUpDuringTheWorkStillRecordsIt(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t, "--maxmemory-policy", "noeviction")
	store := openDriver(t, server.URL())
	req := grant(t, store, driver.OnceName("k"))
	server.Must("CONFIG", "SET", "maxmemory", "1")
	if recorded, err := store.Record(t.Context(), req, []byte("done"), time.Hour); !recorded || err != nil {
		t.Fatalf("Record gave %v, %v", recorded, err)
	}
}

func TestACallersClientWorksHoweverItIsSet(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	for name, options := range map[string]redis.Options{
		"endless":   {ReadTimeout: -1, WriteTimeout: -1, PoolTimeout: time.Hour, MaxRetries: 100, PoolSize: 1, Protocol: 2},
		"deadlines": {ReadTimeout: -2, WriteTimeout: -2, MaxRetries: -1, ContextTimeoutEnabled: true},
		"tiny":      {ReadTimeout: time.Nanosecond, WriteTimeout: time.Nanosecond},
	} {
		for way, opts := range [][]redislock.Option{nil, {redislock.WithoutScripts()}} {
			t.Run(name+"/"+bothWays[way], func(t *testing.T) {
				t.Parallel()
				proxy, own := rig.NewProxy(t, server.Addr), options
				own.Addr = proxy.Addr
				client := redis.NewClient(&own)
				before := *client.Options()
				locks := ownSession(t, client, append(opts, redislock.WithPrefix(newPrefix()))...)
				locks.cycle("n")
				lease := locks.hold("resent")
				proxy.LoseReply("resent")
				if err := lease.Release(t.Context()); errors.Is(err, dibs.ErrLost) {
					t.Fatalf("a release whose reply was lost reports %v", err)
				}
				proxy.BlackHole()
				wantErr(t, locks.try("n"), dibs.ErrUnavailable, "")
				proxy.Heal()
				must(t, locks.answered(func() error { return locks.try("other") }))
				if after := client.Options(); after.ReadTimeout != before.ReadTimeout || after.MaxRetries != before.MaxRetries || after.ContextTimeoutEnabled != before.ContextTimeoutEnabled {
					t.Fatalf("the caller's options became %+v", after)
				}
			})
		}
	}
}

func TestWithoutScriptsNoWatchStaysOnTheCallersConnection(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr, PoolSize: 1})
	server.Must("SET", "lock:n", "foreign")
	wantErr(t, ownSession(t, client, redislock.WithoutScripts()).try("n"), dibs.ErrBusy, "")
	server.Must("DEL", "lock:n")
	must(t, client.Watch(t.Context(), func(tx *redis.Tx) error {
		_, err := tx.TxPipelined(t.Context(), func(p redis.Pipeliner) error { return p.Incr(t.Context(), "theirs").Err() })
		return err
	}))
}

func TestG1_AForeignLockExcludesAndIsPolledFor(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	for way, opts := range [][]redislock.Option{nil, {redislock.WithoutScripts()}} {
		backend := redislock.New(connect(t, server.Addr), opts...)
		store, err := driver.Attach(backend, deaf)
		must(t, err)
		locks := openSession(t, server.URL()+"?"+bothWays[way])
		for _, take := range [][]string{{"SET", "lock:n", "x", "NX"}, {"SET", "lock:n", "", "NX", "PX", "600000"}, {"HSET", "lock:n", "owner", "1"}} {
			server.Must(take...)
			reply, err := store.Acquire(t.Context(), driver.Request{Name: "n", ID: driver.NewID(driver.NewClientID()), Mode: driver.Exclusive, TTL: time.Second})
			if err != nil || reply.Granted || reply.RetryIn <= 0 || reply.RetryIn > 100*time.Millisecond || !locks.status("n").Holders[0].Foreign {
				t.Fatalf("after %v the reply is %+v, %v", take, reply, err)
			}
			time.AfterFunc(100*time.Millisecond, func() { _, _ = server.Do("DEL", "lock:n") })
			must(t, locks.Do(t.Context(), "n", func(context.Context) error {
				if reply := server.Must("SET", "lock:n", "x", "NX"); len(reply) > 0 {
					return fmt.Errorf("SET NX on a held lock gives %v", reply)
				}
				return nil
			}))
		}
		must(t, store.Close())
	}
}

func TestScriptsDeclareEveryKey(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	server.WantKeysDeclared(func() {
		locks, rival := openSession(t, server.URL()), openSession(t, server.URL())
		for _, mode := range []dibs.Option{{}, dibs.WithShared(), dibs.WithLimit(2)} {
			lease := locks.hold("n", mode)
			waiting := rival.queue("n")
			must(t, errors.Join(lease.Extend(t.Context()), lease.Release(t.Context()), <-waiting))
		}
		_, err := locks.Once(t.Context(), "charge", time.Hour, receipt)
		must(t, errors.Join(err, locks.Ping(t.Context())))
		store, reqs := openDriver(t, server.URL()), requests(10)
		acquireTogether(t, store, reqs)
		store.Renew(t.Context(), reqs)
		reqs[0].InDoubt = true
		_, err = store.Release(t.Context(), reqs[0])
		must(t, err)
	})
}
