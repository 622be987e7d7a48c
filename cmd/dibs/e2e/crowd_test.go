//go:build unix

package e2e

import (
	"strconv"
	"strings"
	"testing"

	"github.com/dibs/dibs/internal/testkit/rig/pgrig"
)

// queueUp has n commands wait for one lock, calls meanwhile, and checks that they then all run.
func (w *world) queueUp(n int, meanwhile func()) {
	lease := w.hold("crowd")
	commands := make([]*process, n)
	for i := range commands {
		commands[i] = w.start("dibs", "run", "crowd", "-c", "echo ran >>runs")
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
