package redislock_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/redislock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/redishook"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

var tenant = redishook.Prefix("tenant:")

func attach(t *testing.T, client redis.UniversalClient, listener driver.Listener, opts ...redislock.Option) driver.Driver {
	t.Helper()
	store, err := driver.Attach(redislock.New(client, opts...), listener)
	must(t, err)
	t.Cleanup(func() { _ = errors.Join(store.Close(), client.Close()) })
	return store
}

func grant(t *testing.T, store driver.Driver, name string) driver.Request {
	t.Helper()
	req := request(name)
	if reply, err := store.Acquire(t.Context(), req); !reply.Granted {
		t.Fatalf("%s was not granted: %v", name, err)
	}
	return req
}

// finish does all that a holder does after its grant.
func finish(t *testing.T, store driver.Driver, req driver.Request) {
	t.Helper()
	if got := store.Renew(t.Context(), []driver.Request{req})[0]; !got.Held {
		t.Errorf("Renew gave %+v", got)
	}
	if recorded, err := store.Record(t.Context(), req, []byte("done"), time.Minute); !recorded {
		t.Errorf("Record gave false, %v", err)
	}
	if missing, err := store.Release(t.Context(), req); missing || err != nil {
		t.Errorf("Release gave %v, %v", missing, err)
	}
}

func TestG12_TheCallersHooksSeeOurCommands(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	client := connect(t, server.Addr)
	client.AddHook(tenant)
	locks, rival := ownSession(t, client), openSession(t, server.URL()+"?prefix=tenant:lock:")
	names := []string{"a", "b", "c", "d", "e", "f", "g", "h"}
	must(t, locks.DoAll(t.Context(), names, func(ctx context.Context) error { // in batches
		for _, name := range names {
			wantErr(t, rival.try(name), dibs.ErrBusy, "")
		}
		var listed []string
		for status, err := range locks.List(ctx, "") {
			must(t, err)
			listed = append(listed, status.Name)
		}
		slices.Sort(listed)
		if !slices.Equal(listed, names) {
			t.Errorf("List gave %q", listed)
		}
		return nil
	}))
}

func TestG10_AFullPoolWithAHookThatRenamesKeysHoldsUpNoHolder(t *testing.T) {
	t.Parallel()
	for i, user := range []string{"default", "deaf"} {
		for _, opts := range [][]redislock.Option{nil, {redislock.WithoutScripts()}} {
			t.Run(fmt.Sprint(user, len(opts)), func(t *testing.T) {
				t.Parallel()
				server := redisrig.Start(t)
				server.Must("ACL", "SETUSER", "deaf", "on", "nopass", "~*", "resetchannels", "+@all")
				client := redis.NewClient(&redis.Options{
					Addr: server.Addr, Username: user, Password: "any",
					PoolSize: 1, MaxActiveConns: i, PoolTimeout: time.Hour, PipelinePoolSize: -1,
				})
				client.AddHook(tenant)
				store := attach(t, client, deaf, opts...)
				req := grant(t, store, "n")
				defer fillPool(t, client, server)()
				finish(t, store, req)
				if keys := server.Must("KEYS", "tenant:lock:*:n"); len(keys) != 1 || server.Must("EXISTS", "tenant:lock:n")[0] != "0" {
					t.Errorf("the lock is still there, or the records are %q", keys)
				}
			})
		}
	}
}

func TestG10_AcquiresInAFullPoolHoldUpNoRelease(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr, PoolSize: 1, PoolTimeout: time.Hour, PipelinePoolSize: -1})
	store := attach(t, client, deaf)
	req := grant(t, store, "n")
	defer fillPool(t, client, server)()
	failures := make(chan error, 8)
	for i := range cap(failures) {
		go func() {
			_, err := store.Acquire(t.Context(), request(strconv.Itoa(i)))
			failures <- err
		}()
	}
	finish(t, store, req)
	for range cap(failures) {
		must(t, <-failures)
	}
}

// redirect is a hook that dials its own address in place of the client's.
type redirect struct {
	redishook.Hook
	addr string
}

func (r redirect) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, _ string) (net.Conn, error) { return next(ctx, network, r.addr) }
}

func TestG1_AFullPoolWithAHookThatDialsElsewhereUsesNoOtherServer(t *testing.T) {
	t.Parallel()
	server, other := redisrig.Start(t), redisrig.Start(t)
	client := redis.NewClient(&redis.Options{Addr: other.Addr, PoolSize: 1, PoolTimeout: time.Hour})
	client.AddHook(redirect{redishook.Prefix(""), server.Addr})
	store := attach(t, client, deaf)
	req := grant(t, store, "n")
	defer fillPool(t, client, server)()
	if reply, err := store.Acquire(t.Context(), request("n")); reply.Granted || err != nil {
		t.Errorf("a rival got %+v, %v", reply, err)
	}
	finish(t, store, req)
	if keys := other.Must("KEYS", "*"); len(keys) > 0 {
		t.Errorf("the other server has %q", keys)
	}
}

// signalled is a client that passes on its hand-offs.
type signalled struct {
	driver.NopListener
	granted chan string
}

func (s signalled) Granted(handOff driver.HandOff) { s.granted <- handOff.ID }

func TestAWaiterIsSignalledOnTheChannelThatAHookRenames(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	client := connect(t, server.Addr)
	client.AddHook(tenant)
	listener := signalled{deaf, make(chan string, 1)}
	store := attach(t, client, listener)
	holder, waiter := grant(t, store, "n"), request("n")
	waiter.Wait = true
	rig.Eventually(t, "the waiter listens", func() error {
		if _, err := store.Acquire(t.Context(), waiter); err != nil || len(server.Must("PUBSUB", "CHANNELS")) == 0 {
			return fmt.Errorf("it does not: %w", err)
		}
		return nil
	})
	finish(t, store, holder)
	select {
	case <-listener.granted:
	case <-time.After(rig.Timeout):
		t.Fatalf("no signal came on %q", server.Must("PUBSUB", "CHANNELS"))
	}
}

// unpiped is a hook that leaves pipelines alone.
type unpiped struct{ redishook.Hook }

func (unpiped) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func TestG11_HooksThatWouldGiveALockTwoKeysAreRefused(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	client := connect(t, server.Addr)
	client.AddHook(unpiped{tenant})
	wantErr(t, ownSession(t, client).try("n"), dibs.ErrInvalid, "a hook")

	client = connect(t, server.Addr)
	client.AddHook(redishook.Hook(func(cmd redis.Cmder) {
		if cmd.Name() != "watch" {
			tenant(cmd)
		}
	}))
	wantErr(t, ownSession(t, client, redislock.WithoutScripts()).try("n"), dibs.ErrInvalid, "a hook")

	cluster := redisrig.StartCluster(t, steady)
	onCluster, onNodes, harmless := awkwardCluster(cluster), awkwardCluster(cluster), awkwardCluster(cluster)
	onCluster.AddHook(tenant)
	onNodes.OnNewNode(func(node *redis.Client) { node.AddHook(tenant) })
	harmless.AddHook(redishook.Prefix(""))
	wantErr(t, ownSession(t, onCluster).try("n"), dibs.ErrInvalid, "WithPrefix")
	wantErr(t, ownSession(t, onNodes, redislock.WithPrefix("lock:{app}")).try("n"), dibs.ErrInvalid, "WithPrefix")
	ownSession(t, harmless).cycle("n")
}

func TestAForgetOrBreakWhoseReplyIsLostIsNotSentAgain(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	for _, way := range bothWays {
		for _, hide := range []bool{false, true} {
			proxy := rig.NewProxy(t, server.Addr)
			var client redis.UniversalClient = redis.NewClient(&redis.Options{Addr: proxy.Addr, MaxRetries: 5})
			if hide {
				client = opaque{client}
			}
			var opts []redislock.Option
			if way == "scripts=off" {
				opts = append(opts, redislock.WithoutScripts())
			}
			store := attach(t, client, deaf, opts...)
			name := fmt.Sprint(way, hide)
			finish(t, store, grant(t, store, name))
			_, err := store.Forget(t.Context(), name) // caches the script
			must(t, err)

			req := grant(t, store, name)
			_, err = store.Record(t.Context(), req, []byte("done"), time.Minute)
			must(t, err)
			marker := req.ID
			if opts != nil {
				marker = "exec"
			}
			for what, call := range map[string]func() (bool, error){
				"Forget": func() (bool, error) { return store.Forget(t.Context(), name) },
				"Break":  func() (bool, error) { return store.Break(t.Context(), name, req.ID) },
			} {
				lost := proxy.LoseReply(marker)
				if done, err := call(); err == nil {
					t.Errorf("%s: %s gave %v, and so was sent again", name, what, done)
				}
				<-lost
			}
			if keys := server.Must("KEYS", "*"+name); len(keys) > 0 {
				t.Errorf("the server has %q", keys)
			}
		}
	}
}
