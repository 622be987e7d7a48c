package simulation

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// seedRuntime is nil, except in the program that build makes.
var seedRuntime func(seed uint64)

// edits take away each choice that Go makes by chance or by the real clock. With one
// thread and no garbage collection during a seed, nothing else is left to chance.
var edits = []struct{ file, old, new string }{
	{"runtime/select.go", "cheaprandn(uint32(norder + 1))", "uint32(seededRand() % uint64(norder+1))"},
	{"runtime/time.go", "t.rand = cheaprand()", "t.rand = uint32(nextSeeded())"},
	{"math/rand/v2/rand.go", "runtime_rand runtime.rand", "runtime_rand runtime.seededRand"},

	// Who runs next.
	{"runtime/proc.go", "randomizeScheduler && next && randn(2) == 0", "next && (gp.bubble == nil || nextSeeded()%2 == 0)"},
	{"runtime/proc.go", "pp.schedtick%61 == 0", "false"},
	{"runtime/proc.go", "forcePreemptNS = 10 * 1000 * 1000", "forcePreemptNS = 1 << 60"},
	{"internal/sync/mutex.go", "starvationThresholdNs = 1e6", "starvationThresholdNs = 1 << 60"},

	// A slow system call, such as the first read of the host's time zone, lets nobody else run.
	{"runtime/proc.go", "if runqempty(pp) && sched.nmspinning", "if thread.gp.bubble != nil || runqempty(pp) && sched.nmspinning"},

	// The order of maps. It does not draw from the seed's sequence, since caches that an
	// earlier seed has filled make maps too. A context keeps its children by their addresses.
	{"runtime/rand.go", "func rand() uint64 {", "func rand() uint64 {\nif b := getg().bubble; b != nil { return scramble(simulationSeed ^ uint64(b.now)) }"},
	{"runtime/alg.go", "bootstrapRand()", "scramble(uint64(i) + 1)"},
	{"runtime/alg.go", "func interhash(p unsafe.Pointer, h uintptr) uintptr {", "func interhash(p unsafe.Pointer, h uintptr) uintptr {\nif h != 0 { return h }"},

	// Time passes while a client is paused, which it is by holding its mutex.
	{"runtime/runtime2.go", "var isIdleInSynctest = [len(waitReasonStrings)]bool{", "var isIdleInSynctest = [len(waitReasonStrings)]bool{\nwaitReasonSyncMutexLock: true,"},
}

// build compiles these tests with the edits as an overlay. It changes no file of Go's.
func build(t *testing.T) (program string) {
	goroot, err := exec.Command("go", "env", "GOROOT").Output()
	must(t, err)
	here, err := os.Getwd()
	must(t, err)
	source, out := filepath.Join(strings.TrimSpace(string(goroot)), "src"), t.TempDir()
	replace := map[string]string{
		filepath.Join(source, "runtime", "seeded.go"): filepath.Join(here, "testdata", "seeded.go"),
		filepath.Join(here, "hook_test.go"):           filepath.Join(here, "testdata", "hook.go"),
	}
	for _, edit := range edits {
		original, edited := filepath.Join(source, edit.file), filepath.Join(out, strings.ReplaceAll(edit.file, "/", "-"))
		from := original
		if replace[original] != "" {
			from = edited
		}
		text, err := os.ReadFile(from)
		must(t, err)
		if !strings.Contains(string(text), edit.old) {
			t.Fatalf("this release of Go has no %q in %s: bring the edits up to date", edit.old, edit.file)
		}
		must(t, os.WriteFile(edited, []byte(strings.ReplaceAll(string(text), edit.old, edit.new)), 0o644))
		replace[original] = edited
	}
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": replace})
	must(t, err)
	must(t, os.WriteFile(filepath.Join(out, "overlay.json"), overlay, 0o644))
	program = filepath.Join(out, "simulation.exe")
	if output, err := exec.Command("go", "test", "-c", "-vet=off", "-race=false", "-overlay", filepath.Join(out, "overlay.json"), "-o", program).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return program
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
