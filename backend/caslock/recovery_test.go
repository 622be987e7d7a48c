package caslock_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/caslock"
	"github.com/dibs/dibs/backend/caslock/castest"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/drivertest"
	"github.com/dibs/dibs/internal/testkit/memcas"
)

func TestOnAStoreThatCanForget(t *testing.T) {
	t.Parallel()
	castest.Run(t, func(*testing.T) caslock.Store { return memcas.Forgetful{Store: &memcas.Store{}} })
}

func TestG13_Recovery(t *testing.T) {
	t.Parallel()
	for _, way := range []string{"older", "empty"} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			store := memcas.Forgetful{Store: &memcas.Store{}}
			forgetful := drivertest.Forgetful{Forget: store.Forget, Backend: func(_ *testing.T, recovery time.Duration) dibs.Backend {
				return caslock.New(store, caslock.WithRecovery(recovery))
			}}
			if way == "older" {
				forgetful.Snapshot = store.Snapshot
			}
			drivertest.RunRecovery(t, forgetful)
		})
	}
}

// timeToGrant is how long a new lock takes.
func timeToGrant(t *testing.T, locks *dibs.Client) time.Duration {
	t.Helper()
	began := time.Now()
	must(t, locks.Do(bg, "new", nothing))
	return time.Since(began)
}

func TestG9_AnIdleKeyOutlastsOnlyItsTicketsAndRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memcas.Forgetful{Store: &memcas.Store{}}
		locks := client(t, store)
		must(t, locks.Do(bg, "lease", nothing, dibs.WithTTL(time.Hour)))
		lease, err := locks.Acquire(bg, "ticket")
		must(t, err)
		ticket, err := lease.Detach(bg, time.Hour)
		must(t, err)
		must(t, locks.ReleaseTicket(bg, ticket))
		_, err = locks.Once(bg, "key", 2*time.Hour, func(context.Context) ([]byte, error) { return nil, nil })
		must(t, err)
		_, err = locks.Forget(bg, "key")
		must(t, err)
		for _, step := range []struct {
			after time.Duration
			keys  int
		}{{3 * time.Second, 2}, {55 * time.Minute, 2}, {10 * time.Minute, 1}, {time.Hour, 0}} {
			time.Sleep(step.after)
			var keys []string
			for key, err := range store.Keys(bg, "dibs-lock-") {
				must(t, err)
				keys = append(keys, key)
			}
			if len(keys) != step.keys+1 {
				t.Fatalf("after another %v the keys are %q, want the store's identity and %d more", step.after, keys, step.keys)
			}
		}
	})
}

func TestG13_AClientThatTookAnEmptyStoreForNewHeedsARecoveryBegunLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memcas.Forgetful{Store: &memcas.Store{}}
		earlier := client(t, store)
		timeToGrant(t, earlier)
		store.Forget()

		newcomer := client(t, store)
		if took := timeToGrant(t, newcomer); took > time.Second {
			t.Fatalf("a store that seems new takes %v", took)
		}
		_, err := earlier.Acquire(bg, "other", dibs.WithWait(time.Millisecond))
		wantErr(t, err, dibs.ErrUnavailable, "forgotten")
		if took := timeToGrant(t, newcomer); took < driver.DefaultRecovery-time.Second {
			t.Errorf("a lock is granted after %v of the recovery", took)
		}
	})
}

func TestG13_AHolderIsBackAsSoonAsItsConnectionBreaks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memcas.Forgetful{Store: &memcas.Store{}}
		lease, err := client(t, store).Acquire(bg, "n")
		must(t, err)
		time.Sleep(1500 * time.Millisecond)
		store.Forget()
		time.Sleep(100 * time.Millisecond)
		if status, err := client(t, store).Inspect(bg, "n"); len(status.Holders) != 1 || status.Holders[0].Token != lease.Token() {
			t.Errorf("the lock is %+v, %v", status, err)
		}
	})
}

func TestASteadyCallTakesNoLongerOnAStoreThatCanForget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cost := func(store caslock.Store, counted *memcas.Store) (time.Duration, int64) {
			locks := client(t, store)
			timeToGrant(t, locks)
			time.Sleep(time.Minute)
			timeToGrant(t, locks)
			gets := counted.Gets.Load()
			return timeToGrant(t, locks), counted.Gets.Load() - gets
		}
		durable, forgetful := &memcas.Store{RoundTrip: time.Millisecond}, &memcas.Store{RoundTrip: time.Millisecond}
		wantTime, wantGets := cost(durable, durable)
		if took, gets := cost(memcas.Forgetful{Store: forgetful}, forgetful); took != wantTime || gets != wantGets {
			t.Errorf("it takes %v and %d reads, and otherwise %v and %d", took, gets, wantTime, wantGets)
		}
		if _, version, _ := durable.Get(bg, "dibs-recovery"); version != "" {
			t.Error("a store that cannot forget has a mark")
		}
	})
}

func TestRecoveryCanBeTurnedOffAndABadTimeIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memcas.Forgetful{Store: &memcas.Store{}}
		locks := dibs.New(caslock.New(store, caslock.WithRecovery(0)))
		defer locks.Close()
		timeToGrant(t, locks)
		store.Forget()
		if took := timeToGrant(t, locks); took > time.Second {
			t.Errorf("a lock takes %v", took)
		}
		wantErr(t, dibs.New(caslock.New(store, caslock.WithRecovery(-time.Second))).Do(context.Background(), "n", nothing), dibs.ErrInvalid, "recovery")
	})
}
