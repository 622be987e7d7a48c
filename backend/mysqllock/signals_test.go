package mysqllock

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/mysqlrig"
	"github.com/dibs/dibs/internal/testkit/sqltest"
)

// TestMySQLItself has what differs from MariaDB. scripts/test-compat runs all the tests on MySQL.
func TestMySQLItself(t *testing.T) {
	t.Parallel()
	server := mysqlrig.StartMySQL(t, "--innodb-flush-log-at-trx-commit=2")
	for _, params := range []string{usualDSN, scriptsDSN} {
		stores := storesAt(server, params)
		useEveryStatement(t, sqltest.Attach(t, stores(t).Backend(t, sqltest.Direct)))
		sqltest.Contend(t, stores(t))
		sqltest.RaceTombstones(t, stores(t))
	}
	sqltest.FewRoundTrips(t, storesAt(server, scriptsDSN)(t), server.Addr)
	testSplitter(t, server)
	testSignalLocks(t, server)
}

func testSignalLocks(t *testing.T, server *mysqlrig.Server) {
	for name, test := range map[string]func(*testing.T, *mysqlrig.Server){
		"AWaiterIsToldOfItsTurn":                         testTold,
		"AWaiterDoesNotPollAndKeepsOneConnection":        testQuietWaiter,
		"AWaiterWhoseBlockerLeavesFollowsTheNext":        testBlockerLeaves,
		"AChainThatTheServerTakesForADeadlockIsServed":   testLongChain,
		"G1_AFreeSignalLockIsNoGrant":                    testHolderDisconnects,
		"WaitersThatGiveUpLeaveFewConnectionsBlocked":    testAbandonedWaits,
		"TheApplicationGetsEveryConnectionBack":          testConnectionReturns,
		"G6_AReceiptForAnEarlierHeartbeatIsNotConfirmed": testStaleReceipt,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, server)
		})
	}
}

// keepWaiting repeats a waiter's heartbeat until it blocks on the blocker's signal lock.
func keepWaiting(t *testing.T, server *mysqlrig.Server, p *sqltest.Probe, waiter, blocker driver.Request) {
	t.Helper()
	rig.Eventually(t, "the waiter blocks", func() error {
		if strings.Contains(server.SQL(t, "SELECT info FROM information_schema.processlist WHERE state = 'User lock'"), blocker.ID) {
			return nil
		}
		p.Ask(waiter, false)
		return errors.New("no connection does")
	})
}

func testTold(t *testing.T, server *mysqlrig.Server) {
	table := sqltest.NewTable()
	for _, open := range []func() *sqltest.Probe{
		func() *sqltest.Probe { return sqltest.OpenProbe(t, server.URL()+"?table="+table) },
		func() *sqltest.Probe {
			return sqltest.Attach(t, storeAt(t, server.DSN(), usualDSN, table).Backend(t, sqltest.Direct))
		},
	} {
		holder, waiter := open(), open()
		rig.Eventually(t, "a hand-off arrives complete with its token", func() error {
			held := holder.Claim("n", driver.Exclusive, true)
			wanted := waiter.Claim("n", driver.Exclusive, false)
			defer waiter.Drop(wanted)
			keepWaiting(t, server, waiter, wanted, held)
			holder.Drop(held)
			if !waiter.Await(wanted).Granted {
				return errors.New("it was found by a poll")
			}
			return nil
		})
	}
}

func testQuietWaiter(t *testing.T, server *mysqlrig.Server) {
	proxy, url := rig.NewProxy(t, server.Addr), server.URL()+"?table="+sqltest.NewTable()
	lease := sqltest.Hold(t, sqltest.Open(t, url), "n")
	waiter, outcome := sqltest.Open(t, strings.Replace(url, server.Addr, proxy.Addr, 1)), make(chan error, 1)
	go func() { outcome <- waiter.Do(t.Context(), "n", sqltest.Nothing) }()
	rig.Eventually(t, "a second has only a heartbeat, a poll and a wait", func() error {
		start, before := time.Now(), proxy.RoundTrips()
		time.Sleep(time.Second)
		if rate := float64(proxy.RoundTrips()-before) / time.Since(start).Seconds(); rate < 1 || rate > 6 {
			return fmt.Errorf("it has %.0f round trips", rate)
		}
		return nil
	})
	if open := proxy.Connections(); open != 1 {
		t.Errorf("the waiter has %d connections", open)
	}
	sqltest.Must(t, errors.Join(lease.Release(t.Context()), <-outcome))
}

func testBlockerLeaves(t *testing.T, server *mysqlrig.Server) {
	store := storesAt(server, scriptsDSN)(t)
	var probes [3]*sqltest.Probe
	var claims [3]driver.Request
	for i, mode := range []driver.Mode{driver.Shared, driver.Exclusive, driver.Exclusive} {
		probes[i] = sqltest.Attach(t, store.Backend(t, sqltest.Direct))
		claims[i] = probes[i].Claim("n", mode, i == 0)
	}
	keepWaiting(t, server, probes[2], claims[2], claims[1])
	probes[1].Drop(claims[1])
	keepWaiting(t, server, probes[2], claims[2], claims[0])
	probes[0].Drop(claims[0])
	probes[2].Await(claims[2])
	probes[2].Ask(claims[2], true)
}

// testLongChain has each waiter block on the connection that has its own signal lock. The server
// follows such a chain for 32 links, and then ends one of the waits.
func testLongChain(t *testing.T, server *mysqlrig.Server) {
	const waiters = 40
	table := sqltest.NewTable()
	url := server.URL() + "?table=" + table
	lease := sqltest.Hold(t, sqltest.Open(t, url), "n")
	turns, outcomes := make(chan int, waiters), make(chan error, waiters)
	for i := range waiters {
		waiter := sqltest.Open(t, url)
		go func() {
			outcomes <- waiter.Do(t.Context(), "n", func(context.Context) error {
				turns <- i
				return nil
			})
		}()
		rig.Eventually(t, "the waiter has its place", func() error {
			if got := server.SQL(t, "SELECT count(*) FROM dibs."+table+"_claims WHERE place > 0"); got != strconv.Itoa(i+1) {
				return fmt.Errorf("the queue has %s", got)
			}
			return nil
		})
	}
	sqltest.Must(t, lease.Release(t.Context()))
	for range waiters {
		sqltest.Must(t, <-outcomes)
	}
	for want := range waiters {
		if got := <-turns; got != want {
			t.Fatalf("waiter %d had turn %d", got, want)
		}
	}
}

func testHolderDisconnects(t *testing.T, server *mysqlrig.Server) {
	store := storesAt(server, scriptsDSN)(t)
	holder, waiter := sqltest.Attach(t, store.Backend(t, sqltest.Direct)), sqltest.Attach(t, store.Backend(t, sqltest.Direct))
	held := holder.Claim("n", driver.Exclusive, true)
	wanted := waiter.Claim("n", driver.Exclusive, false)
	keepWaiting(t, server, waiter, wanted, held)
	sqltest.Must(t, holder.Close())
	waiter.Ask(wanted, false)
	waiter.WantNoSignal(200 * time.Millisecond)

	sqltest.Attach(t, store.Backend(t, sqltest.Direct)).Drop(held) // as an earlier release does, with no signal lock
	if waiter.Await(wanted).Granted {
		t.Fatal("a hand-off without a receipt was not left to be confirmed")
	}
}

// testStaleReceipt has the store keep an earlier heartbeat than the waiter's last, as when the two race.
func testStaleReceipt(t *testing.T, server *mysqlrig.Server) {
	store := storesAt(server, scriptsDSN)(t)
	holder, waiter := sqltest.Attach(t, store.Backend(t, sqltest.Direct)), sqltest.Attach(t, store.Backend(t, sqltest.Direct))
	held, wanted := holder.Claim("n", driver.Exclusive, true), waiter.Request("n", driver.Exclusive)
	wanted.Sent = 2
	keepWaiting(t, server, waiter, wanted, held)
	store.Exec(t, "UPDATE $t_claims SET stamp = 1")
	holder.Drop(held)
	if waiter.Await(wanted).Granted {
		t.Fatal("the waiter was told of a deadline that it does not have")
	}
}

func testConnectionReturns(t *testing.T, server *mysqlrig.Server) {
	const size = 8
	db := openDB(t, server.DSN(), sqltest.Direct)
	db.SetMaxOpenConns(size)
	p := sqltest.Attach(t, New(db, WithTable(sqltest.NewTable())))
	awaitSignalLock := func(req driver.Request, want string) {
		rig.Eventually(t, "the signal lock changes", func() error {
			if got := server.SQL(t, "SELECT IS_USED_LOCK('dibs:"+req.ID+"') IS NOT NULL"); got != want {
				return errors.New("it has not")
			}
			return nil
		})
	}
	held := p.Claim("n", driver.Exclusive, true)
	awaitSignalLock(held, "1")

	ctx, cancel := context.WithTimeout(t.Context(), rig.Timeout)
	defer cancel()
	var conns []*sql.Conn
	for range size {
		conn, err := db.Conn(ctx)
		sqltest.Must(t, err)
		conns = append(conns, conn)
	}
	awaitSignalLock(held, "0")
	for _, conn := range conns {
		sqltest.Must(t, conn.Close())
	}
	awaitSignalLock(held, "1")
	p.Drop(held)
	awaitSignalLock(held, "0")
	rig.Eventually(t, "no connection is kept", func() error {
		if stats := db.Stats(); stats.InUse > 0 {
			return fmt.Errorf("%+v", stats)
		}
		return nil
	})
}

func testAbandonedWaits(t *testing.T, server *mysqlrig.Server) {
	store, db := storesAt(server, scriptsDSN)(t), openDB(t, server.DSN()+scriptsDSN, sqltest.Direct)
	waiter := sqltest.Attach(t, New(db, WithTable(store.Table)))
	held := sqltest.Attach(t, store.Backend(t, sqltest.Direct)).Claim("n", driver.Exclusive, true)
	wanted := waiter.Claim("n", driver.Exclusive, false)
	keepWaiting(t, server, waiter, wanted, held)
	for range 30 {
		waiter.Drop(wanted)
		wanted = waiter.Claim("n", driver.Exclusive, false)
		time.Sleep(10 * time.Millisecond)
		if used := db.Stats().InUse; used > 8 {
			t.Fatalf("%d connections are in use", used)
		}
	}
}
