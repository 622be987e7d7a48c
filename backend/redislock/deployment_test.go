package redislock_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/auth"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/redislock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

type (
	tracedCluster struct{ *redis.ClusterClient }
	tracedMultiDB struct{ *redis.MultiDBClient }
	tracedRing    struct{ *redis.Ring }
	traced        struct{ redis.UniversalClient }

	// Reflection cannot reach what an unexported interface holds.
	hidden interface{ redis.UniversalClient }
	opaque struct{ hidden }
)

func TestG11_AWrappedClientIsTakenForWhatItEmbeds(t *testing.T) {
	t.Parallel()
	cluster := redisrig.StartCluster(t, steady)
	for _, prefix := range []string{"lock:", "{app}:"} {
		byURL := openSession(t, cluster.URL()+"?prefix="+prefix)
		for _, wrap := range []func(*redis.ClusterClient) redis.UniversalClient{
			func(c *redis.ClusterClient) redis.UniversalClient { return tracedCluster{c} },
			func(c *redis.ClusterClient) redis.UniversalClient { return &traced{c} },
			func(c *redis.ClusterClient) redis.UniversalClient { return traced{&tracedCluster{c}} },
		} {
			client := awkwardCluster(cluster)
			before := fmt.Sprintf("%+v", *client.Options())
			locks := ownSession(t, wrap(client), redislock.WithPrefix(prefix))
			byURL.cycle("n")
			// A counter ahead of the clock shows whether both draw from it.
			owner, ahead := cluster.Owner(cluster.Slot(prefix+"n")), time.Now().Add(time.Hour).UnixMicro()
			owner.Must("SET", owner.Must("KEYS", prefix+"\x1f{????}token")[0], strconv.FormatInt(ahead, 10))

			lease := locks.hold("n")
			if lease.Token() <= ahead<<driver.TurnBits {
				t.Errorf("the token %d is from another counter", lease.Token())
			}
			wantErr(t, byURL.try("n"), dibs.ErrBusy, "")
			must(t, lease.Release(t.Context()))
			if after := fmt.Sprintf("%+v", *client.Options()); after != before {
				t.Fatalf("the caller's options went from %s to %s", before, after)
			}
		}
	}
	wantErr(t, ownSession(t, opaque{awkwardCluster(cluster)}).try("n"), dibs.ErrInvalid, "pass the redis.ClusterClient")
	ownSession(t, opaque{awkwardCluster(cluster)}, redislock.WithPrefix("{one}:")).cycle("n")
}

func TestG11_AWrappedRingIsRefusedAndAWrappedServerKeepsOurTimeouts(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	ring := func() *redis.Ring {
		return redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": server.Addr}})
	}
	for _, client := range []redis.UniversalClient{tracedRing{ring()}, traced{ring()}, opaque{ring()}} {
		wantErr(t, ownSession(t, client).try("n"), dibs.ErrInvalid, "pass the redis.C")
	}
	_, err := driver.Attach(redislock.New(traced{(*redis.Client)(nil)}), deaf)
	wantErr(t, err, dibs.ErrInvalid, "nil")
	ownSession(t, opaque{connect(t, server.Addr)}).cycle("n")

	proxy := rig.NewProxy(t, server.Addr)
	endless := redis.NewClient(&redis.Options{Addr: proxy.Addr, ReadTimeout: -1})
	before := fmt.Sprintf("%+v", *endless.Options())
	store, err := driver.Attach(redislock.New(traced{endless}), deaf)
	must(t, err)
	must(t, store.Ping(t.Context()))
	proxy.BlackHole()
	if store.Ping(t.Context()) == nil || fmt.Sprintf("%+v", *endless.Options()) != before {
		t.Fatalf("a silent server answered, or the options became %+v", endless.Options())
	}
	must(t, errors.Join(store.Close(), endless.Close()))
}

func TestARecallThatGetsNoConnectionIsAnError(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	for _, opts := range [][]redislock.Option{nil, {redislock.WithoutScripts()}} {
		for _, options := range []redis.Options{{Addr: rig.Addr(rig.FreePort(t))}, {Addr: server.Addr, Username: "nobody", Password: "wrong"}} {
			options.DialerRetries, options.DialerRetryTimeout = 1, time.Millisecond
			client := redis.NewClient(&options)
			store, err := driver.Attach(redislock.New(client, opts...), deaf)
			must(t, err)
			var callers sync.WaitGroup
			for i := range 64 { // enough to share a pipeline
				callers.Go(func() {
					if _, err := store.Recall(t.Context(), strconv.Itoa(i)); err == nil || strings.Contains(err.Error(), "unexpected") {
						t.Errorf("at %s, Recall gave %v", options.Addr, err)
					}
				})
			}
			callers.Wait()
			must(t, errors.Join(store.Close(), client.Close()))
		}
	}
}

type streamed struct{}

func (streamed) Subscribe(auth.CredentialsListener) (auth.Credentials, auth.UnsubscribeFunc, error) {
	return auth.NewBasicCredentials("app", "secret"), func() error { return nil }, nil
}

func TestStreamedCredentialsWork(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	addUser(server, "app")
	client := func() *redis.Client {
		return redis.NewClient(&redis.Options{Addr: server.Addr, StreamingCredentialsProvider: streamed{}})
	}
	ownSession(t, client()).cycle("n")
	ownSession(t, client(), redislock.WithoutScripts()).cycle("n")
}

func TestG11_AMultiDBClientIsRefused(t *testing.T) {
	t.Parallel()
	client, err := redis.NewMultiDBClient(t.Context(), &redis.MultiDBOptions{
		Clients: []redis.MultiDBClientConfig{{Options: &redis.Options{Addr: redisrig.Start(t).Addr}}},
	})
	must(t, err)
	defer client.Close()
	for _, given := range []redis.UniversalClient{client, tracedMultiDB{client}} {
		locks := dibs.New(redislock.New(given))
		if _, err := locks.TryAcquire(t.Context(), "n"); !errors.Is(err, dibs.ErrInvalid) || !strings.Contains(err.Error(), "MultiDBClient") {
			t.Errorf("a %T gave %v", given, err)
		}
		_ = locks.Close()
	}
}

// withoutPassword leaves a server one user that may lock, who has no password.
func withoutPassword(servers ...*redisrig.Server) {
	for _, server := range servers {
		server.Must("ACL", "SETUSER", "app", "on", "nopass", "~*", "&*", "+@all")
		server.Must("ACL", "SETUSER", "default", "-@scripting")
	}
}

func TestAUserWithoutAPasswordLogsIn(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	cluster, sentinel := redisrig.StartCluster(t, steady), redisrig.StartSentinel(t, steady)
	withoutPassword(server, sentinel.Primary())
	withoutPassword(cluster.Servers...)
	lock := func(what string, locks *dibs.Client) {
		defer locks.Close()
		if err := locks.Do(t.Context(), "n", func(context.Context) error { return nil }); err != nil {
			t.Errorf("%s: %v", what, err)
		}
	}
	for _, url := range []string{server.URL(), cluster.URL(), sentinel.URL()} {
		locks, err := dibs.Open(t.Context(), strings.Replace(url, "://", "://app@", 1)+"?auth_empty_password=true")
		must(t, err)
		lock(url, locks)
	}
	own := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), Username: "app", AuthEmptyPassword: true})
	defer own.Close()
	lock("a cluster client", dibs.New(redislock.New(own)))
}

func TestG12_APrefixWithAHashTagKeepsItsKeysInOneSlot(t *testing.T) {
	t.Parallel()
	cluster := redisrig.StartCluster(t, steady)
	locks := openSession(t, cluster.URL()+"?prefix={app}:")
	locks.hold("{other}n", dibs.WithShared())
	owner := cluster.Owner(cluster.Slot("app"))
	// The first release writes a tag of its own after the prefix's.
	if keys := owner.Must("KEYS", "{app}:\x1f{????}*:{other}n"); len(keys) != 2 {
		t.Fatalf("the queue and the claims are at %q", keys)
	}
	wantErr(t, ownSession(t, connect(t, owner.Addr), redislock.WithPrefix("{app}:")).try("{other}n"), dibs.ErrBusy, "")
}

// openConnections leaves several idle connections in the pool of locks.
func openConnections(locks session, lease *dibs.Lease) {
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() { _, _ = locks.Inspect(context.Background(), lease.Name()) })
	}
	callers.Wait()
}

func TestG5_AHolderCarriesOnWhenItsAddressSwitchesToTheReplica(t *testing.T) {
	t.Parallel()
	var servers [2]*redisrig.Server
	dir := rig.Dir(t)
	socket := func(i int) string { return filepath.Join(dir, strconv.Itoa(i)) }
	for i := range servers {
		servers[i] = redisrig.Start(t, "--unixsocket", socket(i))
	}
	servers[1].Follow(servers[0])
	address := filepath.Join(dir, "primary")
	must(t, os.Symlink(socket(0), address))

	// Each client meets the former primary with another call.
	var calls []func() error
	for _, way := range bothWays {
		for i, call := range []func(session, *dibs.Lease) error{
			func(_ session, lease *dibs.Lease) error { return lease.Extend(t.Context()) },
			func(_ session, lease *dibs.Lease) error { return lease.Release(t.Context()) },
			func(locks session, _ *dibs.Lease) error { return locks.try(way + "new") },
			func(locks session, _ *dibs.Lease) error { return locks.Ping(t.Context()) },
		} {
			locks := openSession(t, "redis+unix://"+address+"?"+way)
			lease := locks.hold(way+strconv.Itoa(i), lasting)
			openConnections(locks, lease)
			calls = append(calls, func() error { return call(locks, lease) })
		}
	}
	servers[1].AwaitSync(servers[0])
	servers[1].Must("REPLICAOF", "NO", "ONE")
	servers[0].Follow(servers[1])
	must(t, errors.Join(os.Remove(address), os.Symlink(socket(1), address)))
	for _, call := range calls {
		must(t, call())
	}
}

func TestG5_AHolderCarriesOnAfterAPlannedSwitchUnderSentinel(t *testing.T) {
	t.Parallel()
	set := redisrig.StartSentinel(t, steady)
	leases := []*dibs.Lease{}
	for _, way := range bothWays {
		locks := openSession(t, set.URL()+"?"+way)
		lease := locks.hold(way, lasting)
		openConnections(locks, lease)
		leases = append(leases, lease)
	}
	old := set.Primary()
	// A client that misses the announcement keeps its connections to the former primary.
	for _, sentinel := range set.Sentinels {
		sentinel.Must("ACL", "SETUSER", "deaf", "on", ">secret", "+@all", "-subscribe")
	}
	unaware := openSession(t, set.URL()+"?sentinel_username=deaf&sentinel_password=secret")
	leases = append(leases, unaware.hold("unaware", lasting))
	for _, replica := range set.Replicas() {
		replica.AwaitSync(old)
	}
	rig.Eventually(t, "a sentinel begins the switch", func() error {
		_, err := set.Sentinels[0].Do("SENTINEL", "FAILOVER", redisrig.MasterName)
		return err
	})
	old.Follow(set.AwaitSuccessor(old))
	for _, lease := range leases {
		must(t, errors.Join(lease.Extend(t.Context()), lease.Release(t.Context())))
	}
}

func TestMembersThatAreAnnouncedByAddressMayHaveACertificateForTheName(t *testing.T) {
	t.Parallel()
	options := redisrig.Options{FailAfter: time.Minute, TLS: true, NameOnly: true}
	set, cluster := redisrig.StartSentinel(t, options), redisrig.StartCluster(t, options)
	// dibs would put the seed's name in place of 127.0.0.1. This reaches the same port.
	for _, server := range cluster.Servers {
		server.Must("CONFIG", "SET", "cluster-announce-ip", "0.0.0.0")
	}
	byName := strings.NewReplacer("127.0.0.1", "localhost").Replace
	names := []string{"a", "b", "c", "d", "e", "f"}
	for _, address := range []string{set.URL(), cluster.URL()} {
		locks := openSession(t, byName(address))
		for _, name := range names {
			locks.cycle(name)
		}
		_, err := dibs.Open(t.Context(), address)
		wantErr(t, err, dibs.ErrUnavailable, "tls_server_name")
	}
	_, err := dibs.Open(t.Context(), byName(set.URL())+"&tls_verify_node_host=true")
	wantErr(t, err, dibs.ErrUnavailable, "certificate")

	pem, err := os.ReadFile(cluster.CA())
	must(t, err)
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(pem)
	locks := ownSession(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{byName(cluster.Addrs()[0])}, TLSConfig: config}))
	for _, name := range names {
		locks.cycle(name)
	}
	if config.ServerName != "" {
		t.Errorf("the caller's TLS settings now name %s", config.ServerName)
	}
}
