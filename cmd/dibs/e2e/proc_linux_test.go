package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/dibs/dibs/internal/testkit/rig"
)

type state string

const (
	running state = "running"
	stopped state = "stopped"
	dead    state = "dead"
)

func stateOf(pid int) state {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return dead
	}
	switch stat[strings.LastIndexByte(string(stat), ')')+2] {
	case 'Z', 'X':
		return dead
	case 'T':
		return stopped
	}
	return running
}

func (w *world) await(pid int, want state) {
	w.Helper()
	rig.Eventually(w, fmt.Sprintf("process %d is %s", pid, want), func() error {
		if got := stateOf(pid); got != want {
			return fmt.Errorf("it is %s", got)
		}
		return nil
	})
}

func (w *world) is(pid int, want state) {
	w.Helper()
	if got := stateOf(pid); got != want {
		w.Fatalf("process %d is %s, want %s", pid, got, want)
	}
}

// renewerOf finds the second process of a dibs that this test started.
func (w *world) renewerOf(supervisor int) int { return w.childOf(supervisor, "dibs\x00run") }

// childOf waits for a child of parent that has this text in its command line.
func (w *world) childOf(parent int, text string) (pid int) {
	w.Helper()
	rig.Eventually(w, fmt.Sprintf("%d has a child with %q", parent, text), func() error {
		dirs, _ := filepath.Glob("/proc/[0-9]*")
		for _, dir := range dirs {
			var name, state string
			var ppid int
			stat, _ := os.ReadFile(dir + "/stat")
			_, _ = fmt.Sscan(string(stat), &pid, &name, &state, &ppid)
			if ppid != parent {
				continue
			}
			if line, _ := os.ReadFile(dir + "/cmdline"); strings.Contains(string(line), text) {
				return nil
			}
		}
		return errors.New("it has none")
	})
	return pid
}

func (w *world) parentOf(pid int) (parent int) {
	w.Helper()
	var name, state string
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if _, err := fmt.Sscan(string(stat), &pid, &name, &state, &parent); err != nil {
		w.Fatal(err)
	}
	return parent
}
