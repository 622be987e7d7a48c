//go:build unix

package torture

import (
	"database/sql"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/dibs/dibs/e2e/internal/history"
	"github.com/dibs/dibs/internal/testkit/released"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/mysqlrig"
	"github.com/dibs/dibs/internal/testkit/rig/pgrig"
)

// Tombstones and the recovery mark outlast a run.
const residueQuery = "SELECT name FROM dibs_locks UNION ALL SELECT name FROM dibs_locks_claims " +
	"UNION ALL SELECT name FROM dibs_locks_records WHERE name NOT LIKE '_tombstone:%' AND name NOT LIKE '_recovery'"

// Both servers write each commit before they answer. To outlast the death of the
// process, that needs no fsync.

func startPostgres(t *testing.T) target {
	server := pgrig.Start(t, "fsync=off")
	return target{
		store: store{URL: server.URL(), Pool: "postgres", Recovers: true}, releases: released.Commits, servers: []string{server.Addr},
		residue: func() []string { return lines(server.SQL(t, residueQuery)) },
		faults: []fault{
			{"crash", func(s *injection) { crash(s, server) }},
			{"clean-restart", func(s *injection) {
				server.Stop(syscall.SIGINT)
				crash(s, server)
			}},
		},
	}
}

// startPostgresPair has a standby. If that is synchronous, a promotion excuses nothing.
func startPostgresPair(t *testing.T, synchronous bool) target {
	primary := pgrig.Start(t, "fsync=off")
	standby := primary.Standby(t, "fsync=off")
	wanted := "async"
	if synchronous {
		wanted = "sync"
		for _, server := range []*pgrig.Server{primary, standby} {
			server.SQL(t, "ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()")
		}
	}
	settle := func() {
		rig.Eventually(t, "the standby is "+wanted, func() error {
			if state := primary.SQL(t, "SELECT sync_state FROM pg_stat_replication"); state != wanted {
				return fmt.Errorf("it is %q", state)
			}
			return nil
		})
	}
	settle()
	killPrimary := func(s *injection) {
		if !synchronous {
			s.losesWrites(history.RolledBack)
		}
		primary.Kill()
	}
	return target{
		store:   store{URL: "postgres://postgres@" + primary.Addr + "," + standby.Addr + "/postgres", Recovers: true, Forgets: !synchronous},
		servers: []string{primary.Addr, standby.Addr},
		residue: func() []string { return lines(primary.SQL(t, residueQuery)) },
		faults: []fault{{"promotion", func(s *injection) {
			if synchronous && s.IntN(2) == 0 {
				primary.Kill()
				s.wait()
			} else { // the primary runs ahead
				standby.Kill()
				s.wait()
				killPrimary(s)
				standby.Restart()
			}
			primary, standby = standby, primary
			primary.Promote(t)
			standby.Follow(t, primary)
			settle()
		}}},
	}
}

func startMySQL(t *testing.T) target {
	server := mysqlrig.Start(t, "--innodb-flush-log-at-trx-commit=2")
	return target{
		store: store{URL: server.URL(), Pool: "mysql", Recovers: true}, releases: released.Commits, servers: []string{server.Addr},
		residue: func() []string { return lines(server.SQL(t, "USE dibs", residueQuery)) },
		faults: []fault{
			{"crash", func(s *injection) { crash(s, server) }},
			{"freeze", func(s *injection) { freeze(s, server) }},
		},
	}
}

// startMySQLPair has an asynchronous replica, and one address that leads to whichever is the primary.
func startMySQLPair(t *testing.T) target {
	quick := []string{"--innodb-flush-log-at-trx-commit=2", "--sync-binlog=0"}
	primary := mysqlrig.StartPrimary(t, quick...)
	replica := primary.StartReplica(t, quick...)
	front := rig.NewProxy(t, primary.Addr)
	url := strings.Replace(primary.URL(), primary.Addr, front.Addr, 1)
	return target{
		store: store{URL: url, Pool: "mysql", Recovers: true, Forgets: true}, servers: []string{front.Addr},
		residue: func() []string { return lines(primary.SQL(t, "USE dibs", residueQuery)) },
		faults: []fault{{"promotion", func(s *injection) {
			replica.CatchUp(t)
			replica.Lag(t)
			s.wait()
			s.losesWrites(history.RolledBack)
			primary.Kill()
			replica.Promote(t)
			front.Redirect(replica.Addr)
			primary, replica = replica, replica.StartReplica(t, quick...)
		}}},
	}
}

func lines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' })
}

// startSQLite has no server. Killing or pausing a worker in the middle of a
// commit takes the place of a server's crash or freeze.
func startSQLite(t *testing.T) target {
	path := filepath.Join(rig.Dir(t), "locks.db")
	db, err := sql.Open("sqlite", path+"?_pragma=busy_timeout(2000)&_txlock=immediate")
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return target{
		store: store{URL: "sqlite://" + path}, releases: released.Commits,
		residue: func() (names []string) {
			rows, err := db.Query(residueQuery)
			must(t, err)
			defer rows.Close()
			for rows.Next() {
				var name string
				must(t, rows.Scan(&name))
				names = append(names, name)
			}
			must(t, rows.Err())
			return names
		},
		faults: []fault{{"file-locked", func(s *injection) {
			if tx, err := db.Begin(); err == nil { // or else a paused worker has it locked already
				defer func() { must(t, tx.Rollback()) }()
			}
			s.wait()
		}}},
	}
}
