package dibstest_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/dibstest"
)

func want(t *testing.T, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got %v, want %v", err, target)
	}
}

func nothing(context.Context) error { return nil }

func TestRevokeEndsEveryHolderAtOnceAndLetsTheNextIn(t *testing.T) {
	store := dibstest.NewStore(t)
	store.Revoke("nobody has a client")
	var readers []*dibs.Lease
	for range 2 {
		lease, err := store.Client().Acquire(t.Context(), "n", dibs.WithShared())
		want(t, err, nil)
		readers = append(readers, lease)
	}
	writer := store.Client(dibs.WithWait(0))
	want(t, writer.Do(t.Context(), "n", nothing), dibs.ErrBusy)

	store.Revoke("n")
	for _, lease := range readers {
		want(t, context.Cause(lease.Context()), dibs.ErrLost)
	}
	want(t, writer.Do(t.Context(), "n", nothing), nil)
}

func TestRevokeReachesARunningOnceAndATicket(t *testing.T) {
	store := dibstest.NewStore(t)
	locks := store.Client()
	_, err := locks.Once(t.Context(), "k", time.Hour, func(context.Context) ([]byte, error) {
		store.Revoke("k")
		return nil, nil
	})
	want(t, err, dibs.ErrLost)

	lease, err := locks.Acquire(t.Context(), "n")
	want(t, err, nil)
	ticket, err := lease.Detach(t.Context(), time.Hour)
	want(t, err, nil)
	store.Revoke("n")
	want(t, locks.ReleaseTicket(t.Context(), ticket), dibs.ErrLost)
}

func TestAnOutageFailsCallsAndCostsALeaseOnlyAfterItsTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, store := t.Context(), dibstest.NewStore(t)
		locks := store.Client()
		lease, err := locks.Acquire(ctx, "n")
		want(t, err, nil)

		store.Down()
		want(t, locks.Do(ctx, "other", nothing), dibs.ErrUnavailable)
		want(t, locks.Ping(ctx), dibs.ErrUnavailable)
		_, _, err = locks.Recall(ctx, "k")
		want(t, err, dibs.ErrUnavailable)
		for _, err = range locks.List(ctx, "") {
			want(t, err, dibs.ErrUnavailable)
		}
		time.Sleep(10 * time.Second)
		store.Up()
		time.Sleep(time.Minute)
		want(t, lease.Context().Err(), nil)

		store.Down()
		<-lease.Context().Done()
		want(t, context.Cause(lease.Context()), dibs.ErrLost)
	})
}

func TestTheEndOfATestDoesNotWaitForAForgottenLease(t *testing.T) {
	var lease *dibs.Lease
	t.Run("forgets", func(t *testing.T) {
		var err error
		lease, err = dibstest.NewStore(t).Client().Acquire(t.Context(), "n", dibs.WithTTL(24*time.Hour))
		want(t, err, nil)
	})
	want(t, lease.Release(t.Context()), dibs.ErrLost)
}

func TestAClientThatIsCutOffLosesItsLockToAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, store := t.Context(), dibstest.NewStore(t)
		cut, other := store.Client(), store.Client()
		lease, err := cut.Acquire(ctx, "n")
		want(t, err, nil)
		store.Cut(cut)
		want(t, cut.Ping(ctx), dibs.ErrUnavailable)
		next, err := other.Acquire(ctx, "n")
		want(t, err, nil)
		want(t, context.Cause(lease.Context()), dibs.ErrLost)

		store.Heal(cut)
		done := make(chan error, 1)
		go func() { done <- cut.Do(ctx, "n", nothing) }()
		synctest.Wait()
		store.Cut(cut)
		want(t, next.Release(ctx), nil)
		time.Sleep(time.Second)
		if len(done) > 0 {
			t.Fatal("a hand-off has reached a client that is cut off")
		}
		store.Heal(cut)
		want(t, <-done, nil)
	})
}
