//go:build unix

package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/mysqlrig"
	"github.com/dibs/dibs/internal/testkit/rig/pgrig"
)

// queueUp has n commands wait for one lock, calls meanwhile, and checks that they then all run.
func (w *world) queueUp(n int, meanwhile func()) {
	lease := w.hold("crowd")
	commands := make([]*process, n)
	for i := range commands {
		commands[i] = w.start("dibs", "run", "--verbose", "crowd", "-c", "echo ran >>runs")
		if i%10 == 9 { // starting a process is slow under the race detector
			w.awaitClaims("crowd", 1, i+1)
		}
	}
	meanwhile()
	w.release(lease)
	for _, command := range commands {
		command.exits(0)
	}
	if runs := strings.Count(w.read("runs"), "ran"); runs != n {
		w.Fatalf("%d of %d ran", runs, n)
	}
}

func TestACrowdOnSQLiteAllRuns(t *testing.T) { newWorld(t, "").queueUp(40, func() {}) }

func TestACommandThatWaitsOnPostgreSQLHasOneConnection(t *testing.T) {
	const commands = 20
	server := pgrig.Start(t)
	w := newWorld(t, server.URL())
	w.env = append(w.env, "PGAPPNAME=waiter")
	w.queueUp(commands, func() {
		if got := server.SQL(t, "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'waiter'"); got != strconv.Itoa(commands) {
			t.Errorf("%d commands have %s connections", commands, got)
		}
	})
}

func TestACommandThatWaitsOnMySQLHasOneConnection(t *testing.T) {
	const commands = 20
	server := mysqlrig.Start(t, "--innodb-flush-log-at-trx-commit=2")
	server.SQL(t, "CREATE USER waiter", "GRANT ALL ON dibs.* TO waiter")
	w := newWorld(t, server.URL())
	w.env = append(w.env, "DIBS_URL="+strings.Replace(server.URL(), "root", "waiter", 1))
	w.queueUp(commands, func() {
		rig.Eventually(t, "each command blocks on its only connection", func() error {
			got := server.SQL(t, "SELECT count(*), sum(state = 'User lock') FROM information_schema.processlist WHERE user = 'waiter'")
			if got != fmt.Sprintf("%d\t%[1]d", commands) {
				return fmt.Errorf("the connections and those that block are %q", got)
			}
			return nil
		})
	})
}
