package mixed

import (
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/dibs/dibs/internal/testkit/released"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// BenchmarkStartUp runs the first release's command and this checkout's in turn, for
// what each store's client adds to every start.
func BenchmarkStartUp(b *testing.B) {
	times := map[string][]time.Duration{}
	programs := map[string]string{"release": released.Unpack(b, released.First), "checkout": "../.."}
	for name, source := range programs {
		programs[name] = filepath.Join(b.TempDir(), "dibs.exe")
		rig.Run(b, rig.Spec{Path: "go", Args: []string{"build", "-buildvcs=false", "-o", programs[name], "./cmd/dibs"}, Dir: source})
	}
	for b.Loop() {
		for range 20 {
			for name, program := range programs {
				began := time.Now()
				must(b, exec.Command(program, "--version").Run())
				times[name] = append(times[name], time.Since(began))
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	for name, all := range times {
		slices.Sort(all)
		b.ReportMetric(all[len(all)/2].Seconds()*1000, name+"-ms")
	}
}
