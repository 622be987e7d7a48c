package caslock_test

import (
	"bytes"
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/caslock"
	"github.com/dibs/dibs/internal/testkit/memcas"
)

// interrupted calls afterPart when a part of a result has been written.
type interrupted struct {
	memcas.Forgetful
	afterPart func()
}

func (s interrupted) Swap(ctx context.Context, key, version string, value []byte) (string, bool, error) {
	if strings.Contains(key, "-part-") && value != nil {
		defer s.afterPart()
	}
	return s.Forgetful.Swap(ctx, key, version, value)
}

// sweepOnce has a new client look at every key, as its first call makes it do.
func sweepOnce(t *testing.T, store caslock.Store) {
	sweeper := client(t, store)
	_, err := sweeper.Forget(bg, "other")
	must(t, err)
	time.Sleep(10 * time.Millisecond)
	must(t, sweeper.Close())
}

func wantLongResultKept(t *testing.T, store interrupted) {
	want := bytes.Repeat([]byte("x"), 100<<10)
	_, err := client(t, store).Once(bg, "key", time.Hour, func(context.Context) ([]byte, error) { return want, nil }, dibs.WithTTL(time.Minute))
	must(t, err)
	sweepOnce(t, store.Forgetful)
	if result, _, err := client(t, store.Forgetful).Recall(bg, "key"); !bytes.Equal(result.Value, want) {
		t.Errorf("the result has %d bytes of %d: %v", len(result.Value), len(want), err)
	}
}

func TestTheSweeperSparesThePartsThatAHolderIsRecording(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memcas.Forgetful{Store: &memcas.Store{}}
		wantLongResultKept(t, interrupted{store, func() { sweepOnce(t, store) }})
	})
}

func TestG13_TheSweeperSparesThePartsOfAHolderThatMayBePutBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memcas.Forgetful{Store: &memcas.Store{}}
		timeToGrant(t, client(t, store))
		store.Snapshot()
		store.Forget()
		part := "dibs-part-" + strings.Repeat("a", 32) + "-" + strings.Repeat("b", 32) + "-0"
		_, _, err := store.Swap(bg, part, "", []byte{1})
		must(t, err)
		isKept := func() bool {
			sweepOnce(t, store)
			_, version, _ := store.Get(bg, part)
			return version != ""
		}
		if !isKept() {
			t.Error("a part was deleted during the recovery")
		}
		time.Sleep(time.Minute)
		if isKept() {
			t.Error("a part of nobody's outlasts the recovery")
		}
	})
}
