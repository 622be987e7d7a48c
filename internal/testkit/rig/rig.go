// Package rig starts real servers for tests and benchmarks, on free loopback
// ports, and injects faults. It and its subpackages import no store's client, so
// that a backend's tests add nothing to its users' go.sum.
package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"
)

// T is the part of testing.TB that the rig needs.
type T interface {
	Helper()
	Cleanup(func())
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

var announced sync.Map

// Need returns the path of a program, from PATH or else from the folders that
// match globs. Without it the test is skipped, or fails if CI or
// DIBS_REQUIRE_SERVERS is set.
func Need(t T, program string, globs ...string) string {
	t.Helper()
	if path, err := exec.LookPath(program); err == nil {
		return path
	}
	for _, glob := range globs {
		if paths, _ := filepath.Glob(filepath.Join(glob, program)); len(paths) > 0 {
			return paths[len(paths)-1]
		}
	}
	Missing(t, program)
	return ""
}

// Missing skips or fails a test, as Need does, because the thing that what names is not available.
func Missing(t T, what string) {
	t.Helper()
	Lacking(t, what, "`make test` installs it")
}

// Lacking is Missing with other advice than to install something.
func Lacking(t T, what, cure string) {
	t.Helper()
	if os.Getenv("CI") != "" || os.Getenv("DIBS_REQUIRE_SERVERS") != "" {
		t.Fatalf("%s is missing: %s", what, cure)
	}
	notice := fmt.Sprintf("skipping the tests that need %s: %s", what, cure)
	// Without -v, go test hides all output of a package that passes.
	if _, again := announced.LoadOrStore(what, true); !again {
		if terminal, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0); err == nil {
			_, _ = fmt.Fprintln(terminal, notice)
			_ = terminal.Close()
		}
	}
	t.Skipf("%s", notice)
}

// Dir makes a folder that lasts until the test ends. Its path is short enough
// for a Unix socket.
func Dir(t T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "dibs")
	if err != nil {
		t.Fatalf("%v", err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// Timeout is how long a test waits for something that has to happen. It is
// generous, because only a failing test ever uses it up.
const Timeout = 60 * time.Second

// Eventually polls until check returns nil, and fails the test after Timeout.
func Eventually(t T, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Timeout)
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s: %v", what, err)
		}
		time.Sleep(pause)
	}
}
