package kubelock_test

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/drivertest"
	"github.com/dibs/dibs/internal/testkit/rig/kuberig"
)

var loadTests = map[string]func(space){
	"ARenewalIsOneRequest": func(s space) {
		var requests atomic.Int64
		counted := s.through(func(req *http.Request, send roundTrip) (*http.Response, error) {
			if req.URL.RawQuery == "" { // the sweeper lists
				requests.Add(1)
			}
			return send(req)
		})
		lease := s.acquire(s.clientOn(counted), "n", dibs.WithTTL(time.Hour))
		time.Sleep(2 * time.Second) // an idle name is forgotten by then
		requests.Store(0)
		s.must(lease.Extend(s.Context()))
		if requests.Load() != 1 {
			s.Errorf("a renewal took %d requests", requests.Load())
		}
	},

	"G10_NewLocksGiveWayToHeldOnes": func(s space) {
		turns := time.NewTicker(25 * time.Millisecond) // a server that is slower than any real load makes it
		s.Cleanup(turns.Stop)
		slow := s.through(func(req *http.Request, send roundTrip) (*http.Response, error) {
			select {
			case <-turns.C:
			case <-req.Context().Done():
			}
			return send(req)
		})
		ctx, cancel := context.WithTimeout(s.Context(), 14*time.Second)
		defer cancel()
		locks := s.clientOn(slow, dibs.WithTTL(6*time.Second))
		if held, lost := takeMany(ctx, locks, 1000); held == 0 || lost() > 0 {
			s.Errorf("%d of %d locks were lost", lost(), held)
		}
		turns.Reset(time.Millisecond)
	},
}

// takeMany takes up to so many locks while ctx lasts, and asks again for those that are refused.
func takeMany(ctx context.Context, locks *dibs.Client, want int) (held int, lost func() int) {
	const callers = 8
	leases := make([]*dibs.Lease, want)
	var all sync.WaitGroup
	for first := range callers {
		all.Go(func() {
			for i := first; i < want && ctx.Err() == nil; {
				leases[i], _ = locks.TryAcquire(ctx, "n"+strconv.Itoa(i))
				if leases[i] != nil {
					i += callers
				}
			}
		})
	}
	all.Wait()
	leases = slices.DeleteFunc(leases, func(lease *dibs.Lease) bool { return lease == nil })
	return len(leases), func() (n int) {
		for _, lease := range leases {
			if lease.Context().Err() != nil {
				n++
			}
		}
		return n
	}
}

// BenchmarkAThousandLocks has one client take them within a minute, and hold them for two TTLs.
func BenchmarkAThousandLocks(b *testing.B) {
	server := kuberig.Start(b)
	for b.Loop() {
		ctx, cancel := context.WithTimeout(b.Context(), time.Minute)
		began := time.Now()
		held, lost := takeMany(ctx, newSpace(b, server).client(), 1000)
		cancel()
		b.ReportMetric(time.Since(began).Seconds(), "s-to-take")
		time.Sleep(30 * time.Second)
		b.ReportMetric(float64(held), "taken")
		b.ReportMetric(float64(lost()), "lost")
	}
}

func BenchmarkFill(b *testing.B) { drivertest.BenchmarkFill(b, newSpace(b, kuberig.Start(b)).client()) }
