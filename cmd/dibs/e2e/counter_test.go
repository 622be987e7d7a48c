//go:build unix

package e2e

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

// The pause between the read and the write makes any overlap lose an update.
const increment = `n=$(cat counter); sleep 0.01; echo $((n+1)) >counter; echo $DIBS_TOKEN >>tokens`

func TestProcessesShareACounterAndLoseNoUpdate(t *testing.T) { // G1, G7
	const processes, rounds = 6, 5 // SQLite's waiters poll, which is slow under the race detector
	for name, enter := range map[string]func(*testing.T) *world{
		"redis":   func(t *testing.T) *world { return newWorld(t, redisrig.Start(t).URL()) },
		"default": func(t *testing.T) *world { return &world{T: t, dir: t.TempDir(), env: baseEnv(t.TempDir())} },
	} {
		t.Run(name, func(t *testing.T) {
			w := enter(t)
			w.write("counter", "0\n")
			var workers []*process
			for range processes {
				workers = append(workers, w.start("sh", "-ec", strings.Repeat(`dibs run counter -c "$0"; `, rounds), increment))
			}
			for _, worker := range workers {
				worker.exits(0)
			}
			if got := w.number("counter"); got != processes*rounds {
				t.Errorf("the counter is %d, want %d", got, processes*rounds)
			}
			var tokens []int64
			for text := range strings.FieldsSeq(w.read("tokens")) {
				token, _ := strconv.ParseInt(text, 10, 64)
				tokens = append(tokens, token)
			}
			if !slices.IsSorted(tokens) || len(slices.Compact(slices.Clone(tokens))) != processes*rounds {
				t.Errorf("the tokens do not rise: %v", tokens)
			}
		})
	}
}

func TestOnceRunsOnOneOfManyHosts(t *testing.T) {
	w := newWorld(t, redisrig.Start(t).URL())
	var hosts []*process
	for range 8 {
		hosts = append(hosts, w.start("dibs", "once", "--for", "1d", "report", "-c", "echo ran >>runs; sleep 0.1"))
	}
	for _, host := range hosts {
		host.exits(0).says("")
	}
	if runs := w.read("runs"); runs != "ran" {
		t.Fatalf("the runs are %q", runs)
	}
}
