package redislock_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/redislock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/drivertest"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

// endless is a recovery that outlasts any test.
const endless = "recovery=1h"

// access is one of the ways in which a client can see a server.
type access struct{ scripts, info bool }

var (
	fullAccess  = access{scripts: true, info: true}
	withoutInfo = access{scripts: true}
	plainAccess = access{info: true}
	blindAccess = access{}

	sighted = []access{fullAccess, withoutInfo, plainAccess}

	// withUser starts a server with a user who has the fewest commands, and so no INFO.
	withUser = slices.Clip(strings.Fields("--user confined on >secret ~* " + leastCommands + " +watch +unwatch +multi +exec +cluster|slots"))
)

func (a access) String() string { return fmt.Sprintf("scripts=%t,info=%t", a.scripts, a.info) }

func (a access) url(addr string) string {
	if !a.info {
		addr = "confined:secret@" + addr
	}
	return fmt.Sprintf("redis://%s?scripts=%t&%s", addr, a.scripts, endless)
}

// backends are on the caller's client, at whichever server addr names when it dials.
func (a access) backends(addr func() string) func(*testing.T, time.Duration) dibs.Backend {
	return func(t *testing.T, recovery time.Duration) dibs.Backend {
		options := &redis.Options{Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, addr())
		}}
		opts := []redislock.Option{redislock.WithRecovery(recovery)}
		if !a.info {
			options.Username, options.Password = "confined", "secret"
		}
		if !a.scripts {
			opts = append(opts, redislock.WithoutScripts())
		}
		client := redis.NewClient(options)
		t.Cleanup(func() { _ = client.Close() })
		return redislock.New(client, opts...)
	}
}

func each(t *testing.T, accesses []access, test func(*testing.T, access)) {
	t.Parallel()
	for _, a := range accesses {
		t.Run(a.String(), func(t *testing.T) {
			t.Parallel()
			test(t, a)
		})
	}
}

// ask makes a driver's attempt on name, once the store answers.
func ask(t *testing.T, store driver.Driver, name string) (reply driver.Reply) {
	t.Helper()
	req := request(name)
	rig.Eventually(t, "the store answers", func() (err error) {
		reply, err = store.Acquire(t.Context(), req)
		return err
	})
	return reply
}

func wantGrant(t *testing.T, store driver.Driver, name string) {
	t.Helper()
	if reply := ask(t, store, name); !reply.Granted {
		t.Fatalf("%s is not granted: %+v", name, reply)
	}
}

func wantRecovery(t *testing.T, store driver.Driver, name string) {
	t.Helper()
	if reply := ask(t, store, name); reply.Granted || reply.Recovery <= 0 {
		t.Fatalf("there is no recovery for %s: %+v", name, reply)
	}
}

func awaitKey(t *testing.T, server *redisrig.Server, key string) {
	t.Helper()
	rig.Eventually(t, key+" is back", func() error {
		if reply, err := server.Do("EXISTS", key); err != nil || reply[0] != "1" {
			return errors.Join(err, errors.New("it is not"))
		}
		return nil
	})
}

// pair is a primary and its replica behind one address.
type pair struct {
	primary, replica *redisrig.Server
	addr             atomic.Pointer[string]
}

func startPair(t *testing.T, args ...string) *pair {
	p := &pair{primary: redisrig.Start(t, args...), replica: redisrig.Start(t, args...)}
	p.replica.Follow(p.primary)
	p.addr.Store(&p.primary.Addr)
	return p
}

func (p *pair) address() string { return *p.addr.Load() }

func (p *pair) lag() {
	p.replica.AwaitSync(p.primary)
	p.replica.CutReplication()
}

func (p *pair) failOver() {
	p.primary.Kill()
	p.replica.Must("REPLICAOF", "NO", "ONE")
	p.addr.Store(&p.replica.Addr)
}

func TestG13_ARestartWithoutData(t *testing.T) {
	each(t, append(sighted, blindAccess), func(t *testing.T, a access) {
		server := redisrig.Start(t, withUser...)
		drivertest.RunRecovery(t, drivertest.Forgetful{
			Backend: a.backends(func() string { return server.Addr }), Forget: server.Restart, ExclusiveOnly: !a.scripts,
		})
	})
}

func TestG13_ARestartFromASnapshot(t *testing.T) {
	each(t, sighted, func(t *testing.T, a access) {
		server := redisrig.Start(t, withUser...)
		drivertest.RunRecovery(t, drivertest.Forgetful{
			Backend:  a.backends(func() string { return server.Addr }),
			Snapshot: func() { server.Must("SAVE") }, Forget: server.Restart, ExclusiveOnly: !a.scripts,
		})
	})
}

func TestG13_AReplicaThatLagsIsPromotedBehindOneAddress(t *testing.T) {
	each(t, sighted, func(t *testing.T, a access) {
		p := startPair(t, withUser...)
		drivertest.RunRecovery(t, drivertest.Forgetful{Backend: a.backends(p.address), Snapshot: p.lag, Forget: p.failOver, ExclusiveOnly: !a.scripts})
	})
}

func TestG13_SentinelsPromoteAReplicaThatLags(t *testing.T) {
	t.Parallel()
	set := redisrig.StartSentinel(t, redisrig.Options{})
	drivertest.RunRecovery(t, drivertest.Forgetful{
		Backend: func(t *testing.T, recovery time.Duration) dibs.Backend {
			client := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: redisrig.MasterName, SentinelAddrs: set.Addrs()})
			t.Cleanup(func() { _ = client.Close() })
			return redislock.New(client, redislock.WithRecovery(recovery))
		},
		Snapshot: func() {
			for _, replica := range set.Replicas() {
				replica.AwaitSync(set.Primary())
				replica.CutReplication()
			}
		},
		Forget:   func() { set.Failover() },
		Recovery: 6 * time.Second,
	})
}

func TestG13_AHolderThatIsCutOffIsWaitedFor(t *testing.T) {
	each(t, sighted, func(t *testing.T, a access) {
		for _, marked := range []bool{true, false} {
			if !marked && !a.info {
				continue // only INFO tells a promoted server from a new one
			}
			primary, replica := redisrig.Start(t, withUser...), redisrig.Start(t, withUser...)
			holder := openSession(t, a.url(primary.Addr))
			if marked {
				holder.cycle("earlier") // Redis 6.2 copies the scripts to the replica too
			}
			replica.Follow(primary)
			replica.CutReplication()
			holder.hold("n")
			primary.Kill()
			replica.Must("REPLICAOF", "NO", "ONE")
			wantRecovery(t, openDriver(t, a.url(replica.Addr)), "n")
		}
	})
}

// Each of these drivers is idle, and its pool replaces its connections unseen.
func TestG13_NothingIsGrantedOrHandedOnBeforeARestartIsSeen(t *testing.T) {
	each(t, sighted, func(t *testing.T, a access) {
		server := redisrig.Start(t, withUser...)
		calls := map[string]func(driver.Driver, driver.Request) (granted bool){
			"acquire": func(store driver.Driver, held driver.Request) bool { return ask(t, store, held.Name+"-free").Granted },
			"break": func(store driver.Driver, held driver.Request) bool {
				_, err := store.Break(t.Context(), held.Name, held.ID)
				return !errors.As(err, new(*driver.RecoveryError))
			},
		}
		if a.scripts {
			calls["share"] = func(store driver.Driver, held driver.Request) bool {
				held.Name, held.Mode = "shared", driver.Shared
				reply, err := store.Acquire(t.Context(), held)
				return err != nil || reply.Granted
			}
			calls["release"] = func(store driver.Driver, held driver.Request) bool {
				missing, err := store.Release(t.Context(), held)
				return missing || err != nil || len(server.Must("GET", "lock:"+held.Name)) > 0
			}
			calls["resume"] = func(store driver.Driver, held driver.Request) bool {
				reply, _ := store.Transfer(t.Context(), driver.Transfer{Request: request(held.Name), From: held.ID, TakeOver: true})
				return reply.Granted || reply.Recovery <= 0
			}
		}
		stores, held := map[string]driver.Driver{}, map[string]driver.Request{}
		for name := range calls {
			stores[name], held[name] = openDriver(t, a.url(server.Addr)), request(name)
			waiter := request(name)
			waiter.Wait = true
			for _, req := range []driver.Request{held[name], waiter} {
				_, err := stores[name].Acquire(t.Context(), req)
				must(t, err)
			}
		}
		server.Must("SAVE")
		for name, call := range calls {
			server.Restart()
			if call(stores[name], held[name]) {
				t.Errorf("%s went through", name)
			}
		}
	})
}

func TestG13_ASnapshotFromBeforeTheFirstLockIsNoNewServer(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	server.Must("SET", "the application's", "data")
	server.Must("SAVE")
	wantGrant(t, openDriver(t, fullAccess.url(server.Addr)), "n")
	server.Restart()
	if server.Info("rdb_last_load_keys_loaded") == "" {
		t.Skip("Redis 6.2 does not say that it loaded a snapshot")
	}
	wantRecovery(t, openDriver(t, fullAccess.url(server.Addr)), "n")
}

func TestG13_AClientThatTookTheServerForNewHeedsALaterRecovery(t *testing.T) {
	each(t, sighted, func(t *testing.T, a access) {
		server := redisrig.Start(t, withUser...)
		holder := openDriver(t, a.url(server.Addr))
		wantGrant(t, holder, "n")
		server.Restart()
		newcomer := openDriver(t, a.url(server.Addr))
		wantGrant(t, newcomer, "other")
		must(t, holder.CheckIncarnation(t.Context()))
		wantRecovery(t, newcomer, "n")
	})
}

func TestG13_APrimaryThatWasAReplicaMeanwhileIsAnotherIncarnation(t *testing.T) {
	each(t, []access{fullAccess, plainAccess}, func(t *testing.T, a access) {
		p := startPair(t)
		store := openDriver(t, a.url(p.primary.Addr))
		wantGrant(t, store, "earlier")
		p.lag()
		wantGrant(t, store, "n")
		p.replica.Must("REPLICAOF", "NO", "ONE")
		p.primary.Follow(p.replica)
		p.replica.Kill()
		p.primary.Must("REPLICAOF", "NO", "ONE")
		wantRecovery(t, store, "n")
	})
}

func TestG13_ClientsThatSeeAServerDifferentlyAgree(t *testing.T) {
	each(t, sighted, func(t *testing.T, first access) {
		server := redisrig.Start(t, withUser...)
		var stores []driver.Driver
		for _, a := range append([]access{first, fullAccess, blindAccess}, sighted...) {
			stores = append(stores, openDriver(t, a.url(server.Addr)))
		}
		for i, store := range append(stores, stores...) {
			wantGrant(t, store, strconv.Itoa(i))
		}
		server.Must("SAVE")
		server.Restart()
		marks := map[string]bool{}
		for i, store := range append(stores, stores...) {
			wantRecovery(t, store, "n")
			must(t, store.CheckIncarnation(t.Context()))
			if i >= len(stores) {
				marks[server.Must("GET", "lock:\x1fmark")[0]] = true
			}
		}
		if len(marks) != 1 {
			t.Fatalf("the mark keeps changing: %v", marks)
		}
	})
}

func TestG13_WithNeitherScriptsNorInfoABrokenConnectionBeginsARecovery(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t, withUser...)
	locks := openSession(t, blindAccess.url(server.Addr))
	locks.hold("earlier", lasting)
	awaitWatcher(t, server)
	server.Must("SAVE")
	lease := locks.hold("n", lasting)
	server.Restart()
	awaitKey(t, server, "lock:n")
	locks.wantKept(lease)
	wantRecovery(t, openDriver(t, blindAccess.url(server.Addr)), "other")
}

// awaitWatcher waits for a client's idle connection.
func awaitWatcher(t *testing.T, server *redisrig.Server) {
	t.Helper()
	rig.Eventually(t, "a connection is idle", func() error {
		if clients := server.Must("CLIENT", "LIST")[0]; !strings.Contains(clients, "cmd=ping") {
			return errors.New(clients)
		}
		return nil
	})
}

type signals struct {
	driver.NopListener
	disconnected chan struct{}
}

func (s signals) Disconnected() {
	select {
	case s.disconnected <- struct{}{}:
	default:
	}
}

func TestG13_AHolderIsToldWhenItsServerGoesAndWhenItIsBack(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	client := signals{deaf, make(chan struct{}, 2)}
	store, err := driver.Open(t.Context(), server.URL(), client, driver.OpenOptions{})
	must(t, err)
	defer store.Close()
	check := func() error { return store.CheckIncarnation(t.Context()) }
	must(t, check())
	awaitWatcher(t, server)
	told := func() error {
		select {
		case <-client.disconnected:
			return nil
		default:
			return errors.New("it is not")
		}
	}
	server.Kill()
	rig.Eventually(t, "it is told of the break", told)
	for range 500 { // more failed dials than go-redis makes before it pauses for a second
		store.Renew(t.Context(), requests(1))
	}
	server.Restart()
	rig.Eventually(t, "it is told of the return", told)
	must(t, check())
}

func TestG13_NoRecoveryWhereNothingWasLost(t *testing.T) {
	always := []string{"--appendonly", "yes", "--appendfsync", "always"}
	each(t, []access{fullAccess, plainAccess}, func(t *testing.T, a access) {
		server := redisrig.Start(t, always...)
		store := openDriver(t, a.url(server.Addr))
		for name, event := range map[string]func(){
			"flush":               func() { server.Must("FLUSHALL") },
			"script flush":        func() { server.Must("SCRIPT", "FLUSH") },
			"dropped connections": func() { server.Must("CLIENT", "KILL", "TYPE", "normal") },
			"crash":               server.Restart,
		} {
			wantGrant(t, store, "before "+name)
			event()
			wantGrant(t, openDriver(t, a.url(server.Addr)), "a new process after "+name)
			wantGrant(t, store, "after "+name)
		}
		redisrig.Start(t).Follow(server)
		wantGrant(t, store, "after the first replica")
		server.Must("FLUSHALL")
		wantGrant(t, openDriver(t, a.url(server.Addr)), "a new process")
		wantGrant(t, store, "after both")
	})
}

func TestG13_ARestartIsLosslessOnlyIfEachWriteWasSynced(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t, "--appendonly", "yes", "--appendfsync", "always")
	store := openDriver(t, fullAccess.url(server.Addr))
	wantGrant(t, store, "n")
	server.Must("CONFIG", "SET", "appendfsync", "no")
	must(t, store.CheckIncarnation(t.Context()))
	server.Restart()
	wantRecovery(t, store, "other")
}

func TestG13_WaitingForAllReplicasSparesAFailoverButNotARestart(t *testing.T) {
	t.Parallel()
	url := func(server *redisrig.Server) string { return fullAccess.url(server.Addr) + "&replicas=1" }
	for name, c := range map[string]struct {
		fault func(*testing.T, *pair) *redisrig.Server
		want  func(*testing.T, driver.Driver, string)
	}{
		"failover": {func(_ *testing.T, p *pair) *redisrig.Server {
			p.failOver()
			redisrig.Start(t).Follow(p.replica)
			return p.replica
		}, wantGrant},
		"restart": {func(_ *testing.T, p *pair) *redisrig.Server {
			p.primary.Must("SAVE")
			p.primary.Restart()
			return p.primary
		}, wantRecovery},
		"a client that does not wait": {func(t *testing.T, p *pair) *redisrig.Server {
			wantGrant(t, openDriver(t, fullAccess.url(p.primary.Addr)), "careless")
			wantGrant(t, openDriver(t, url(p.primary)), "careful")
			p.failOver()
			return p.replica
		}, wantRecovery},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startPair(t)
			wantGrant(t, openDriver(t, url(p.primary)), "n")
			c.want(t, openDriver(t, url(c.fault(t, p))), "other")
		})
	}
}

func TestG13_APlannedSwitchWaitsOnlyIfItLostAWrite(t *testing.T) {
	t.Parallel()
	for _, lossless := range []bool{true, false} {
		p := startPair(t)
		store := openDriver(t, fullAccess.url(p.primary.Addr))
		wantGrant(t, store, "n")
		want := wantGrant
		if lossless {
			p.primary.Must("FAILOVER")
		} else {
			p.lag()
			wantGrant(t, store, "lost")
			p.replica.Must("REPLICAOF", "NO", "ONE")
			p.primary.Follow(p.replica)
			want = wantRecovery
		}
		p.primary.AwaitSync(p.replica)
		want(t, openDriver(t, fullAccess.url(p.replica.Addr)), "lost")
	}
}

func TestG13_BehindAProxyEachServerIsChecked(t *testing.T) {
	t.Parallel()
	servers := []*redisrig.Server{redisrig.Start(t), redisrig.Start(t)}
	addr := redisrig.StartTwemproxy(t, servers...)
	for i, server := range servers {
		prefix := strconv.Itoa(i) + ":"
		url := "redis://" + addr + "?protocol=2&prefix=" + prefix + "&" + endless
		locks := openSession(t, url)
		for _, req := range requests(30) {
			locks.hold(req.Name, lasting)
		}
		keys := server.Must("KEYS", prefix+"[0-9]*")
		server.Restart()
		for _, key := range keys {
			awaitKey(t, server, key)
		}
		wantRecovery(t, openDriver(t, url), strings.TrimPrefix(keys[0], prefix))
	}
}

func TestRecoveryCanBeTurnedOffAndABadOneIsRefusedByName(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	for _, query := range []string{"recovery=soon", "recovery=15", "recovery=-1s", "recovery=", "eviction=yes"} {
		_, err := dibs.Open(t.Context(), server.URL()+"?"+query)
		name, _, _ := strings.Cut(query, "=")
		wantErr(t, err, dibs.ErrInvalid, name)
	}
	wantErr(t, ownSession(t, connect(t, server.Addr), redislock.WithRecovery(-time.Second)).try("n"), dibs.ErrInvalid, "recovery")

	store := openDriver(t, fullAccess.url(server.Addr))
	wantGrant(t, store, "n")
	server.Restart()
	wantRecovery(t, store, "n")
	for _, way := range bothWays {
		wantGrant(t, openDriver(t, server.URL()+"?recovery=0&"+way), way)
	}
}

func TestTicketsAndRecordsWaitAMomentForConnectedReplicas(t *testing.T) {
	t.Parallel()
	p := startPair(t)
	waits := func(server *redisrig.Server, work func()) string {
		server.Must("CONFIG", "RESETSTAT")
		work()
		_, stats, _ := strings.Cut(server.Must("INFO", "commandstats")[0], "cmdstat_wait:calls=")
		calls, _, _ := strings.Cut(stats, ",")
		return calls
	}
	alone := redisrig.Start(t)
	p.replica.Freeze() // which is no error
	defer p.replica.Thaw()
	for server, want := range map[*redisrig.Server]string{p.primary: "1", alone: ""} {
		for _, way := range bothWays {
			locks := openSession(t, server.URL()+"?"+way)
			locks.cycle("warm-up")
			once := func(key string) {
				_, err := locks.Once(t.Context(), way+key, time.Hour, receipt)
				must(t, err)
			}
			detach := func(name string) {
				_, err := locks.hold(name).Detach(t.Context(), time.Hour)
				must(t, err)
			}
			for name, work := range map[string]func(string){"record": once, "ticket": detach} {
				if name == "ticket" && way == "scripts=off" {
					continue
				}
				work("cached")
				if got := waits(server, func() { work(name) }); got != want {
					t.Errorf("with %s a %s has %q waits, and not %q", way, name, got, want)
				}
			}
			if got := waits(server, func() { locks.cycle("n") }); got != "" {
				t.Errorf("a lock has %s waits", got)
			}
		}
	}
}

func TestARecordIsKeptBehindAProxyThatHangsUpOnWait(t *testing.T) {
	t.Parallel()
	locks := openSession(t, "redis://"+redisrig.StartTwemproxy(t, startPair(t).primary)+"?protocol=2")
	_, err := locks.Once(t.Context(), "charge", time.Hour, receipt)
	must(t, err)
}
