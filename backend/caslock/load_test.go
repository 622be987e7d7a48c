package caslock_test

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/memcas"
)

// narrow makes one write at each turn.
type narrow struct {
	*memcas.Store
	turns *time.Ticker
}

func (s narrow) Swap(ctx context.Context, key, version string, value []byte) (string, bool, error) {
	select {
	case <-s.turns.C:
		return s.Store.Swap(ctx, key, version, value)
	case <-ctx.Done():
		return "", false, ctx.Err()
	}
}

func TestG10_NewLocksAreRefusedBeforeAHeldOneIsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const perSecond, callers = 100, 50
		turns := time.NewTicker(time.Second / perSecond)
		locks := client(t, narrow{&memcas.Store{}, turns})
		var mu sync.Mutex
		var leases []*dibs.Lease
		var refusal error
		var all sync.WaitGroup
		for caller := range callers {
			all.Go(func() {
				for i, end := caller, time.Now().Add(40*time.Second); time.Now().Before(end); i += callers {
					lease, err := locks.TryAcquire(bg, strconv.Itoa(i))
					mu.Lock()
					if err == nil {
						leases = append(leases, lease)
					} else if refusal == nil || strings.Contains(err.Error(), "hold fewer") {
						refusal = err
					}
					mu.Unlock()
				}
			})
		}
		all.Wait()
		turns.Reset(time.Second / (perSecond * 2 / 3))
		time.Sleep(30 * time.Second)
		for _, lease := range leases {
			must(t, context.Cause(lease.Context()))
		}
		wantErr(t, refusal, dibs.ErrUnavailable, "hold fewer")
		if renewable := 5 * perSecond; len(leases) < renewable/3 {
			t.Errorf("only %d locks were taken, and the store can renew %d", len(leases), renewable)
		}
	})
}
