package memstore

import (
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/drivertest"
)

func TestG13_Recovery(t *testing.T) {
	for _, way := range []string{"empty", "snapshot", "failover"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			memory := New()
			kept := memory.Snapshot()
			store := drivertest.Forgetful{
				Backend: func(_ *testing.T, recovery time.Duration) dibs.Backend {
					return driver.NewBackend(func(client driver.Listener) (driver.Driver, error) { return memory.Attach(client, recovery), nil })
				},
				Forget: func() { memory.RollBack(kept, way != "failover") },
			}
			if way != "empty" {
				store.Snapshot = func() { kept = memory.Snapshot() }
			}
			drivertest.RunRecovery(t, store)
		})
	}
}
