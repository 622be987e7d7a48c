package mysqllock

import (
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/drivertest"
	"github.com/dibs/dibs/internal/testkit/rig/mysqlrig"
	"github.com/dibs/dibs/internal/testkit/sqltest"
)

// The replica takes the primary's port and ID, as a clone would. The user has the least rights.
func TestG13_ALaggingReplicaTakesThePrimarysPlace(t *testing.T) {
	t.Parallel()
	primary := mysqlrig.StartPrimary(t)
	replica := primary.StartReplica(t)
	sample, err := os.ReadFile("testdata/format1.sql")
	sqltest.Must(t, err)
	tables, _, _ := strings.Cut(string(sample), "-- Rows\n")
	primary.SQL(t, "USE dibs", tables+"CREATE USER app")
	for _, suffix := range []string{"", "_claims", "_records", "_meta"} {
		primary.SQL(t, "GRANT SELECT, INSERT, UPDATE, DELETE ON dibs.dibs_locks"+suffix+" TO app")
	}
	id := primary.SQL(t, "SELECT @@server_id")
	drivertest.RunRecovery(t, drivertest.Forgetful{
		Backend: func(t *testing.T, recovery time.Duration) dibs.Backend {
			return New(openDB(t, "app@tcp("+primary.Addr+")/dibs", sqltest.Direct), WithRecovery(recovery))
		},
		Snapshot: func() {
			replica.CatchUp(t)
			replica.Promote(t)
		},
		Forget: func() { replica.Replace(t, primary, "--server-id="+id) },
	})
}

func TestG13_ACrashLosesCommitsThatWereNotSynced(t *testing.T) {
	t.Parallel()
	server := mysqlrig.Start(t, "--innodb-flush-log-at-trx-commit=0", "--innodb-flush-log-at-timeout=2700")
	drivertest.RunRecovery(t, drivertest.Forgetful{
		Backend: func(t *testing.T, recovery time.Duration) dibs.Backend {
			return New(openDB(t, server.DSN(), sqltest.Direct), WithRecovery(recovery))
		},
		Snapshot: func() { server.SQL(t, "FLUSH ENGINE LOGS") },
		Forget:   server.Restart,
		Recovery: 10 * time.Second, // it counts from the server's start
	})
}

func TestG13_ARestartRecoversOnlyIfCommitsWereNotDurable(t *testing.T) {
	t.Parallel()
	server := mysqlrig.StartPrimary(t)
	open := func(table string) *sqltest.Probe {
		return sqltest.OpenProbe(t, server.URL()+"?recovery=1h&table="+table)
	}
	durable, toggled := open("durable"), open("toggled")
	for table, setting := range map[string]string{"unflushed": "innodb_flush_log_at_trx_commit = 2", "unsynced": "sync_binlog = 0"} {
		p := open(table)
		wantRecovery(t, p, false)
		server.SQL(t, "SET GLOBAL "+setting)
		wantRecovery(t, p, false)
		wantRecovery(t, toggled, false)
		sqltest.Must(t, p.Close())
		server.SQL(t, "SET GLOBAL innodb_flush_log_at_trx_commit = 1, sync_binlog = 1")
	}
	wantRecovery(t, durable, false)
	wantRecovery(t, toggled, false)

	server.Restart()
	for _, p := range []*sqltest.Probe{durable, open("toggled")} {
		wantRecovery(t, p, false)
		p.WantFinding("recovery", driver.OK, "1h")
	}
	for _, table := range []string{"unflushed", "unsynced"} {
		open(table).WantFinding("recovery", driver.Warning, "may have forgotten")
		wantRecovery(t, open(table), true)
	}
	off := sqltest.OpenProbe(t, server.URL()+"?recovery=0&table=unsynced")
	wantRecovery(t, off, false)
	off.WantFinding("recovery", driver.Warning, "off")

	err := dibs.New(New(openDB(t, server.DSN(), sqltest.Direct), WithRecovery(time.Millisecond))).Ping(t.Context())
	sqltest.WantError(t, err, dibs.ErrInvalid, "recovery is 1ms")
}

func TestG13_BehindAProxyThatHidesTheSwitch(t *testing.T) {
	t.Parallel()
	first := mysqlrig.StartPrimary(t)
	first.SQL(t, "CREATE USER app", "GRANT ALL ON dibs.* TO app")
	second := first.StartReplica(t)
	proxy := &hidingProxy{}
	proxy.target.Store(first)

	t.Run("APlannedSwitchThatLostNothingDoesNotWait", func(t *testing.T) {
		p := proxy.probe(t, "planned")
		for _, pair := range [][2]*mysqlrig.Server{{first, second}, {second, first}} {
			from, to := pair[0], pair[1]
			wantRecovery(t, p, false)
			from.SQL(t, "SET GLOBAL read_only = ON")
			to.CatchUp(t)
			to.Promote(t)
			wantReadOnly(t, p)
			proxy.target.Store(to)
			wantRecovery(t, p, false)
			wantRecovery(t, proxy.probe(t, "planned"), false)
			from.Follow(t, to)
		}
	})

	t.Run("ASemiSynchronousReplicaThatTimedOutIsPromoted", func(t *testing.T) {
		makeSemiSynchronous(t, first, second)("timeout = 100")
		var checkFastPaths func()
		early := &hidingProxy{} // for checks that must not use up the scenario's recovery
		early.target.Store(first)
		cutOff, tooEarly := sqltest.OpenProbe(t, first.URL()+"?table=cut_off"), early.probe(t, "too_early")
		wantRecovery(t, cutOff, false)
		wantRecovery(t, tooEarly, false)
		drivertest.RunRecovery(t, drivertest.Forgetful{
			Backend: func(t *testing.T, recovery time.Duration) dibs.Backend {
				return New(proxy.open(t), WithRecovery(recovery))
			},
			Snapshot: func() {
				checkFastPaths = readyFastPaths(t, early)
				second.CatchUp(t)
				second.Lag(t)
			},
			Forget: func() {
				defer proxy.target.Store(second) // even after a failure, or a Once would try to record for an hour
				cutOff.Claim("n", driver.Exclusive, true)
				first.SQL(t, "SET GLOBAL read_only = ON")
				second.Promote(t)
				wantReadOnly(t, tooEarly)
				early.target.Store(second)
				wantRecovery(t, tooEarly, true) // the replica had not caught up
				checkFastPaths()
			},
		})
		proxy.probe(t, "cut_off").Claim("n", driver.Exclusive, false)
	})
}

// readyFastPaths leaves a client for each statement that grants, and returns
// their next calls, which are the first to meet a new primary.
func readyFastPaths(t *testing.T, proxy *hidingProxy) func() {
	fresh, idle, confirming, handing := proxy.probe(t, "fresh"), proxy.probe(t, "idle"), proxy.probe(t, "confirming"), proxy.probe(t, "handing")
	wantRecovery(t, fresh, false)

	idle.Drop(idle.Claim("n", driver.Exclusive, true))

	rival := proxy.probe(t, "confirming")
	held, successor := rival.Claim("n", driver.Exclusive, true), confirming.Claim("n", driver.Exclusive, false)
	rival.Drop(held)
	confirming.Await(successor)

	holder := handing.Claim("n", driver.Exclusive, true)
	handing.Claim("n", driver.Exclusive, false)

	return func() {
		wantRecovery(t, fresh, true)
		idle.Claim("n", driver.Exclusive, false)

		_, err := confirming.Acquire(t.Context(), successor)
		sqltest.Must(t, err)
		server := proxy.target.Load()
		if mark := server.SQL(t, "SELECT value FROM dibs.confirming_records"); !strings.Contains(mark, "/"+strconv.Itoa(server.Port)+"/") {
			t.Errorf("a confirmation leaves the mark %q", mark)
		}

		handing.Drop(holder)
		if status, err := handing.Inspect(t.Context(), "n"); len(status.Holders) > 0 || err != nil {
			t.Errorf("a release leaves %+v, %v", status, err)
		}
	}
}

func wantReadOnly(t *testing.T, p *sqltest.Probe) {
	t.Helper()
	if err := p.CheckIncarnation(t.Context()); err == nil || !strings.Contains(err.Error(), "read-only") {
		t.Fatalf("the check of a read-only server gives %v", err)
	}
}

// wantRecovery asks for a new name, and checks whether a recovery keeps it back.
func wantRecovery(t *testing.T, p *sqltest.Probe, want bool) {
	t.Helper()
	reply, err := p.Acquire(t.Context(), p.Request(driver.NewClientID(), driver.Exclusive))
	if err != nil || reply.Granted == want || (reply.Recovery > 0) != want {
		t.Fatalf("want a recovery: %v; got %+v, %v", want, reply, err)
	}
}
