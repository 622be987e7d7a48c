package natslock

import (
	"fmt"
	"testing"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/drivertest"
	"github.com/dibs/dibs/internal/testkit/rig/natsrig"
)

// BenchmarkDo has one caller take and release locks.
func BenchmarkDo(b *testing.B) {
	for where, start := range map[string]func(*testing.B) string{
		"alone": func(b *testing.B) string { return natsrig.Start(b).URL() },
		"cluster": func(b *testing.B) string {
			cluster, _, other := clusterWithBucket(b, 1)
			return cluster.Servers[other].URL()
		},
	} {
		for _, names := range []int{1, 1 << 30} {
			b.Run(fmt.Sprintf("%s/names=%d", where, names), func(b *testing.B) {
				locks := client(b, start(b))
				must(b, locks.Do(b.Context(), "first", nothing))
				for i := 0; b.Loop(); i++ {
					must(b, locks.Do(b.Context(), fmt.Sprint(i%names), nothing))
				}
			})
		}
	}
}

func BenchmarkFill(b *testing.B) {
	locks, err := dibs.Open(b.Context(), natsrig.Start(b).URL())
	if err != nil {
		b.Fatal(err)
	}
	defer locks.Close()
	drivertest.BenchmarkFill(b, locks)
}
