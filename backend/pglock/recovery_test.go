package pglock

import (
	"strings"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/drivertest"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/pgrig"
	"github.com/dibs/dibs/internal/testkit/sqltest"
)

// startWithTables runs a server with tables that an administrator made, on which the
// role app has only the documented rights.
func startWithTables(t *testing.T, settings ...string) *pgrig.Server {
	server := pgrig.Start(t, settings...)
	published, err := Schema()
	sqltest.Must(t, err)
	server.SQL(t, "SET synchronous_commit = local", published, "CREATE ROLE app LOGIN PASSWORD 'pw'",
		"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO app")
	return server
}

func appURL(addrs ...string) string {
	return "postgres://app:pw@" + strings.Join(addrs, ",") + "/postgres?sslmode=disable"
}

func TestG13_HoldersPutTheirLeasesBack(t *testing.T) {
	t.Parallel()
	run := func(t *testing.T, url string, construct constructor, snapshot, forget func()) {
		drivertest.RunRecovery(t, drivertest.Forgetful{
			Snapshot: snapshot, Forget: forget, Recovery: 5 * time.Second,
			Backend: func(t *testing.T, recovery time.Duration) dibs.Backend {
				return construct(t, url, sqltest.Direct, WithRecovery(recovery))
			},
		})
	}
	t.Run("AfterAFailoverBetweenHosts", func(t *testing.T) {
		t.Parallel()
		primary := startWithTables(t, "fsync=off")
		standby := primary.Standby(t, "fsync=off")
		run(t, appURL(primary.Addr, standby.Addr)+"&target_session_attrs=read-write", onPool, func() { standby.CutOff(t, primary) }, func() {
			primary.Kill()
			standby.Promote(t)
		})
	})
	t.Run("AfterAFailoverBehindPgBouncer", func(t *testing.T) {
		t.Parallel()
		primary := pgrig.Start(t, "fsync=off")
		standby, address := primary.Standby(t, "fsync=off"), rig.NewProxy(t, primary.Addr)
		run(t, primary.BouncerVia(t, address.Addr), onDB, func() { standby.CutOff(t, primary) }, func() {
			standby.Promote(t)
			address.Redirect(standby.Addr)
		})
	})
	t.Run("AfterABackendsCrashWithoutSynchronousCommit", func(t *testing.T) {
		t.Parallel()
		server := startWithTables(t, "synchronous_commit=off")
		var crash func()
		run(t, appURL(server.Addr), onWrappedDriver, func() { crash = server.StallWAL(t) }, func() { crash() })
	})
}

// scene is a server that is about to lose a holder's grant, or to keep it. Its probes
// make no calls of their own, so that the test decides who is first at the next server.
type scene struct {
	*testing.T
	server  *pgrig.Server
	address *rig.Proxy // leads to the primary
	holder  *sqltest.Probe
	params  string // of the holder's URL
}

func (s *scene) probe(params string) *sqltest.Probe {
	return sqltest.OpenProbe(s.T, appURL(s.address.Addr)+"&recovery=1h"+params)
}

// grant has the holder take a new lock, and look at the server as a holder soon does.
func (s *scene) grant(name string) {
	if s.holder == nil {
		s.holder = s.probe(s.params)
	}
	s.wantRecovery(s.holder, name, false)
	sqltest.Must(s.T, s.holder.CheckIncarnation(s.Context()))
}

func (s *scene) wantRecovery(p *sqltest.Probe, name string, want bool) {
	s.Helper()
	req := p.Request(name, driver.Exclusive)
	var reply driver.Reply
	rig.Eventually(s, "the store answers", func() (err error) {
		reply, err = p.Acquire(s.Context(), req)
		return err
	})
	if reply.Granted == want || reply.Recovery > 0 != want {
		s.Fatalf("the reply for %q is %+v, and the mark %s", name, reply, s.server.SQL(s, "SELECT encode(value, 'escape') FROM dibs_locks_records"))
	}
}

// wantNewcomerToWait is for a loss that the servers show, also to a new process.
func (s *scene) wantNewcomerToWait() {
	s.Helper()
	s.probe("").WantFinding("recovery", driver.Warning, "may have forgotten")
	s.wantRecovery(s.probe(""), "newcomer", true)
}

func (s *scene) wantNobodyToWait() {
	s.Helper()
	s.wantRecovery(s.probe(""), "newcomer", false)
	s.wantRecovery(s.holder, "next", false)
	s.probe("").Claim("n", driver.Exclusive, false)
}

// standby adds one, and has commits wait for those in names, which may be empty.
func (s *scene) standby(names string) *pgrig.Server {
	standby := s.server.Standby(s, "fsync=off")
	s.await(names)
	return standby
}

func (s *scene) await(names string) {
	s.server.SQL(s, "ALTER SYSTEM SET synchronous_standby_names = '"+names+"'", "SELECT pg_reload_conf()")
	s.server.Await(s, "SHOW synchronous_standby_names", names)
}

func (s *scene) failOver(standby *pgrig.Server) {
	s.server.Kill()
	standby.Promote(s)
	s.address.Redirect(standby.Addr)
	s.server = standby
}

func (s *scene) restoreOf(backup func(rig.T) func()) {
	s.grant("before")
	restore := backup(s)
	s.grant("n")
	restore()
}

var scenes = map[string]func(*scene){
	"ACrashWithDurableCommitsHasNone": func(s *scene) {
		s.grant("n")
		s.server.Restart()
		s.wantNobodyToWait()
		s.server.StallWAL(s)()
		s.wantRecovery(s.holder, "after a backend's crash", false)
	},
	"ACleanRestartHasNone": func(s *scene) {
		s.params = "&synchronous_commit=off"
		s.grant("n")
		s.server.Shutdown()
		s.server.Restart()
		s.wantNobodyToWait()
	},
	"OneClientWithoutSynchronousCommitIsEnough": func(s *scene) {
		s.params = "&synchronous_commit=off"
		s.grant("before")
		durable := s.probe("")
		durable.Drop(durable.Claim("n", driver.Exclusive, true))
		crash := s.server.StallWAL(s)
		s.grant("n")
		crash()
		s.wantRecovery(durable, "n", true)
	},
	"ACrashWithoutFsyncHasOne": func(s *scene) {
		s.server.SQL(s, "ALTER SYSTEM SET fsync = off", "SELECT pg_reload_conf()")
		s.server.Await(s, "SHOW fsync", "off")
		s.grant("n")
		s.server.Restart()
		s.wantNewcomerToWait()
		sqltest.OpenProbe(s.T, appURL(s.address.Addr)+"&recovery=0").Claim("without recovery", driver.Exclusive, true)
	},
	"ACrashThatEmptiesUnloggedTablesHasOne": func(s *scene) {
		s.grant("n")
		for _, suffix := range []string{"", "_claims", "_records", "_meta"} {
			s.server.SQL(s, "ALTER TABLE dibs_locks"+suffix+" SET UNLOGGED")
		}
		s.server.Restart()
		s.wantNewcomerToWait()
	},
	"AnAsynchronousStandbyHasOne": func(s *scene) {
		standby, idle := s.standby(""), s.probe("")
		idle.Drop(idle.Claim("n", driver.Exclusive, true))
		handing := idle.Claim("queue", driver.Exclusive, true)
		s.probe("").Claim("queue", driver.Exclusive, false)
		standby.CutOff(s, s.server)
		s.grant("n")
		s.failOver(standby)
		rig.Eventually(s, "the pool has reconnected", func() error { return idle.Ping(s.Context()) })
		idle.Drop(handing)
		if status, err := idle.Inspect(s.Context(), "queue"); len(status.Holders) > 0 || err != nil {
			s.Fatalf("the lock was handed on: %+v, %v", status, err)
		}
		s.wantRecovery(idle, "n", true)
		s.wantNewcomerToWait()
	},
	"ASynchronousStandbyHasNone": func(s *scene) {
		standby := s.standby("")
		s.grant("before")
		s.await("standby") // as for a planned switch
		s.grant("n")
		s.failOver(standby)
		s.wantNobodyToWait()
	},
	"OneOfTwoStandbysIsNotEnough": func(s *scene) {
		standby := s.standby("ANY 1 (standby, other)")
		s.grant("n")
		s.probe("").WantFinding("replication", driver.Warning, "1 of 2")
		s.failOver(standby)
		s.wantNewcomerToWait()
	},
	"AClientThatAwaitsNoStandbyIsEnough": func(s *scene) {
		standby := s.standby("standby")
		s.params = "&synchronous_commit=local"
		s.grant("n")
		s.probe("").Claim("other", driver.Exclusive, true)
		s.failOver(standby)
		s.wantNewcomerToWait()
	},
	"AStandbyThatWasOnceSynchronousHasOne": func(s *scene) {
		standby := s.standby("standby")
		s.grant("before")
		standby.CutOff(s, s.server)
		s.await("")
		s.grant("n")
		s.failOver(standby)
		s.wantRecovery(s.holder, "next", true)
	},
	"ARestoredBaseBackupHasOne": func(s *scene) {
		s.restoreOf(s.server.Backup)
		s.wantNewcomerToWait()
	},
	"ARestoredDumpHasOne": func(s *scene) {
		s.restoreOf(s.server.Dump)
		s.wantRecovery(s.holder, "n", true)
	},
	"ARestoredCopyHasOneOnceAHolderSeesIt": func(s *scene) {
		s.restoreOf(s.server.CopyFiles)
		s.wantRecovery(s.probe(""), "first", false)
		s.wantRecovery(s.holder, "next", true)
		s.wantNewcomerToWait()
	},
	"AServerThatHidesItsWALHasOneAfterEachRestart": func(s *scene) {
		s.server.SQL(s, "REVOKE EXECUTE ON FUNCTION pg_current_wal_lsn FROM PUBLIC")
		s.grant("n")
		s.wantRecovery(sqltest.OpenProbe(s.T, s.server.URL()), "as another role", false)
		s.grant("again")
		s.server.Restart()
		s.wantNewcomerToWait()
	},
}

func TestG13_ThereIsARecoveryOnlyWhereCommitsMayBeLost(t *testing.T) {
	t.Parallel()
	for name, test := range scenes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := startWithTables(t)
			test(&scene{T: t, server: server, address: rig.NewProxy(t, server.Addr)})
		})
	}
}

func TestG13_AHolderThatIsLeftBehindHasEndedBeforeTheNextBegins(t *testing.T) {
	t.Parallel()
	primary := startWithTables(t, "fsync=off")
	standby := primary.Standby(t, "fsync=off")
	holder := sqltest.Open(t, appURL(primary.Addr), dibs.WithTTL(3*time.Second))
	sqltest.Token(t, holder, "before")
	standby.CutOff(t, primary)
	first := sqltest.Hold(t, holder, "n")
	primary.Kill()
	standby.Promote(t)
	next, err := sqltest.Open(t, appURL(standby.Addr)+"&recovery=3s").TryAcquire(t.Context(), "n")
	sqltest.Must(t, err)
	if left := time.Until(first.ValidUntil()); left > 0 || next.Token() <= first.Token() {
		t.Fatalf("token %d was granted while %d had %v left", next.Token(), first.Token(), left)
	}
}

func TestABadRecoveryTimeIsRefused(t *testing.T) {
	t.Parallel()
	_, err := Schema(WithRecovery(-time.Second))
	sqltest.WantError(t, err, dibs.ErrInvalid, "recovery")
}
