package libpq

import (
	"database/sql"
	"fmt"
	"net/url"
	"testing"
	"time"

	_ "github.com/lib/pq"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/pglock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/sqlstore"
	"github.com/dibs/dibs/internal/testkit/drivertest"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/pgrig"
	"github.com/dibs/dibs/internal/testkit/sqltest"
)

func open(t *testing.T, rawURL string, route drivertest.Route) *sql.DB {
	u, err := url.Parse(rawURL)
	sqltest.Must(t, err)
	u.Host, u.RawQuery = route(u.Host), "sslmode=disable"
	db, err := sql.Open("postgres", u.String())
	sqltest.Must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func storeAt(t *testing.T, url, table string) sqltest.Store {
	return sqltest.Store{
		DB: open(t, url, sqltest.Direct), Table: table,
		Backend: func(t *testing.T, route drivertest.Route) dibs.Backend {
			return pglock.NewDB(open(t, url, route), pglock.WithTable(table))
		},
	}
}

func TestOnOneServer(t *testing.T) {
	t.Parallel()
	server := pgrig.Start(t)
	for name, test := range map[string]func(*testing.T){
		"G1_ClientsExcludeEachOther": func(t *testing.T) { sqltest.Contend(t, storeAt(t, server.URL(), sqltest.NewTable())) },
		"G10_AFullDBCostsNoLease": func(t *testing.T) {
			db := open(t, server.URL(), sqltest.Direct)
			sqltest.FullDB(t, db, 4, pglock.NewDB(db, pglock.WithTable(sqltest.NewTable())))
		},
		"CallsToASilentServerEnd": func(t *testing.T) { testSilence(t, server) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

func testSilence(t *testing.T, server *pgrig.Server) {
	proxy := rig.NewProxy(t, server.Addr)
	p := sqltest.Attach(t, storeAt(t, server.URL(), sqltest.NewTable()).Backend(t, func(string) string { return proxy.Addr }))
	held := p.Claim("n", driver.Exclusive, true)
	proxy.BlackHole()
	defer proxy.Heal()
	defer time.AfterFunc(rig.Timeout, proxy.DropConnections).Stop()
	calls := []func() error{
		func() error { return p.Ping(t.Context()) },
		func() error { return p.Renew(t.Context(), []driver.Request{held})[0].Err },
		func() error { _, err := p.Acquire(t.Context(), p.Request("other", driver.Shared)); return err },
		func() error { _, err := p.Recall(t.Context(), "n"); return err },
	}
	start := time.Now()
	sqltest.Together(t, len(calls), func(i int) error {
		if err := calls[i](); err == nil || time.Since(start) >= rig.Timeout {
			return fmt.Errorf("call %d gave %w after %v", i, err, time.Since(start))
		}
		return nil
	})
	proxy.Heal()
	rig.Eventually(t, "the lease is renewed", func() error { return p.Renew(t.Context(), []driver.Request{held})[0].Err })
}

func TestG13_HoldersPutTheirLeasesBackAfterAFailover(t *testing.T) {
	t.Parallel()
	primary := pgrig.Start(t, "fsync=off")
	standby, address := primary.Standby(t, "fsync=off"), rig.NewProxy(t, primary.Addr)
	drivertest.RunRecovery(t, drivertest.Forgetful{
		Backend: func(t *testing.T, recovery time.Duration) dibs.Backend {
			return pglock.NewDB(open(t, primary.URL(), func(string) string { return address.Addr }), pglock.WithRecovery(recovery))
		},
		Snapshot: func() { standby.CutOff(t, primary) },
		Forget: func() {
			standby.Promote(t)
			address.Redirect(standby.Addr)
		},
	})
}

func TestG11_BehindPgpoolDecisionsRestOnThePrimary(t *testing.T) {
	t.Parallel()
	primary := pgrig.Start(t, "fsync=off")
	sqltest.Open(t, primary.URL())
	standby := primary.Standby(t, "fsync=off")
	standby.SQL(t, "SELECT pg_wal_replay_pause()")
	store := storeAt(t, primary.Splitter(t, standby), sqlstore.DefaultTable)
	sqltest.BehindSplitter(t, store)
	if seen := store.Rows(t, "SELECT name FROM $t_records WHERE name NOT LIKE '_recovery'"); len(seen) > 0 {
		t.Fatalf("a plain SELECT reached the primary, and found %q", seen)
	}
}
