package command

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/dibs/dibs/internal/rig"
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

// keeperOf finds the second process of a dibs that this test started.
func (w *world) keeperOf(front int) int {
	w.Helper()
	paths, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range paths {
		var pid, parent int
		var name, state string
		stat, _ := os.ReadFile(path)
		_, _ = fmt.Sscan(string(stat), &pid, &name, &state, &parent)
		if parent == front && name == "(dibs)" {
			return pid
		}
	}
	w.Fatal("no keeper under " + strconv.Itoa(front))
	return 0
}
