package drivertest

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// fault breaks one rule of the driver contract.
type fault struct {
	name     string
	caughtBy string // the check that has to fail
	saying   string // what its failure has to say
	inject   func(*faulty)
}

var faults = slices.Concat(acquireFaults, signalFaults, renewFaults, releaseFaults, recordFaults, operatorFaults, networkFaults, jobFaults)

func TestTheSuiteCatchesEachFault(t *testing.T) {
	t.Parallel()
	var all sync.WaitGroup // those on sockets mostly wait, so they run together whatever -parallel says
	for _, f := range faults {
		all.Go(func() {
			t.Run(f.name, func(t *testing.T) {
				failures := failuresOf(t, f.caughtBy, f.inject)
				if !slices.ContainsFunc(failures, func(failure string) bool { return strings.Contains(failure, f.saying) }) {
					t.Errorf("%s should fail with %q, but its failures are %.300q", f.caughtBy, f.saying, failures)
				}
			})
		})
	}
	all.Wait()
}

func TestThoseChecksPassWithoutAFault(t *testing.T) {
	t.Parallel()
	var all sync.WaitGroup
	for name := range (Harness{Networked: true}).checks() {
		if !slices.ContainsFunc(faults, func(f fault) bool { return f.caughtBy == name }) {
			if strings.HasPrefix(name, "Driver_") {
				t.Errorf("no fault shows that %s can fail", name)
			}
			continue
		}
		all.Go(func() {
			t.Run(name, func(t *testing.T) {
				for _, failure := range failuresOf(t, name, func(*faulty) {}) {
					t.Error(failure)
				}
			})
		})
	}
	all.Wait()
}

// A store may wake a waiter at any time, so a check can meet a slow heartbeat.
func TestACutOutlastsTheCallsUnderWay(t *testing.T) {
	t.Parallel()
	slowHeartbeat := func(f *faulty) {
		f.acquire = func(ctx context.Context, req driver.Request) (driver.Reply, error) {
			if f.waits(req) {
				time.Sleep(300 * time.Millisecond)
				return f.Driver.Acquire(ctx, req)
			}
			defer f.Wake(req.ID)
			return f.Driver.Acquire(ctx, req)
		}
	}
	for _, failure := range failuresOf(t, "AWaiterRidesOutAnOutageThatOutlastsItsPlace", slowHeartbeat) {
		t.Error(failure)
	}
}

// failuresOf runs one check. Unless the check needs sockets it runs on a fake clock, where giving up after a
// minute takes no time.
func failuresOf(t *testing.T, name string, inject func(*faulty)) (failures []string) {
	wired := Harness{}.checks()[name] == nil
	h := harnessWith(inject, wired)
	check := h.checks()[name]
	if check == nil {
		t.Fatalf("the suite has no check %s", name)
	}
	run := func(t *testing.T) {
		r := &recorder{TB: t}
		failures = r.run(func() { check(newWorld(t, r, h)) })
	}
	if wired {
		run(t)
		return failures
	}
	synctest.Test(t, func(t *testing.T) {
		run(t)
		time.Sleep(rig.Timeout) // for what a check that failed has left running
	})
	return failures
}

// recorder stands in for a test, and keeps its failures.
type recorder struct {
	testing.TB

	mu       sync.Mutex
	failures []string
	cleanups []func()
}

func (r *recorder) run(test func()) []string {
	inGoroutine(test)
	for _, cleanup := range slices.Backward(r.cleanups) {
		inGoroutine(cleanup)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.failures)
}

// inGoroutine runs work on a goroutine that Fatal may end.
func inGoroutine(work func()) {
	var done sync.WaitGroup
	done.Go(work)
	done.Wait()
}

func (r *recorder) Cleanup(cleanup func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cleanups = append(r.cleanups, cleanup)
}

func (r *recorder) Errorf(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failures = append(r.failures, fmt.Sprintf(format, args...))
}

func (r *recorder) Fatalf(format string, args ...any) {
	r.Errorf(format, args...)
	runtime.Goexit()
}

func (r *recorder) Fatal(args ...any) { r.Fatalf("%s", fmt.Sprint(args...)) }
