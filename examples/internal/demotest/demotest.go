// Package demotest runs an example in processes of its own, from its test binary.
package demotest

import (
	"context"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/dibs/dibs/internal/testkit/rig"
)

const asProgram = "DIBS_EXAMPLE_MAIN"

// Main is an example's TestMain.
func Main(m *testing.M, main func()) {
	if os.Getenv(asProgram) == "" {
		os.Exit(m.Run())
	}
	main()
}

// Spec describes the example's process.
func Spec(t *testing.T, args ...string) rig.Spec {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	return rig.Spec{Path: self, Args: args, Dir: dir, Env: []string{asProgram + "=1", "TMPDIR=" + dir, "GORACE=atexit_sleep_ms=0 halt_on_error=1"}}
}

// Run runs the example to its end. Each pattern has to match a whole line of its
// output, in which runs of spaces count as one.
func Run(t *testing.T, args []string, patterns ...string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*rig.Timeout)
	defer cancel()
	spec := Spec(t, args...)
	cmd := exec.CommandContext(ctx, spec.Path, spec.Args...)
	cmd.Env, cmd.WaitDelay = append(os.Environ(), spec.Env...), rig.Timeout
	output, err := cmd.CombinedOutput()
	if err != nil || strings.Contains(string(output), "DATA RACE") {
		t.Fatalf("%v\n%s", err, output)
	}
	squeezed := regexp.MustCompile(` +`).ReplaceAll(output, []byte(" "))
	for _, pattern := range patterns {
		if !regexp.MustCompile(`(?m)^` + pattern + `$`).Match(squeezed) {
			t.Errorf("no line matches %s in\n%s", pattern, output)
		}
	}
}
