package core

import (
	"errors"
	"testing"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/memstore"
)

func TestClosingEndsASingleAttemptWhoseWorkerHasNotStarted(t *testing.T) {
	e, err := New(Config{}, func(client driver.Listener) (driver.Driver, error) { return memstore.New().Attach(client, 0), nil })
	if err != nil {
		t.Fatal(err)
	}
	s := Settings{Terms: Terms{Mode: driver.Exclusive, TTL: time.Minute}}
	w := e.newWaiter(t.Context(), new(e.newLease(t.Context(), "n", s)), s, e.now())
	now := e.lock()
	e.arrive(w, now)
	picked := e.newWork.pick(now)
	e.beginClosing(now)
	e.unlock()

	e.work(&e.newWork, picked)
	if !errors.Is(w.Result.Err, ErrClosed) {
		t.Fatalf("the wait ended with %+v", w.Result)
	}
	e.finishClosing()
}
