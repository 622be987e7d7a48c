package idempotency

import (
	"context"
	"net/http"
	"net/http/httptest"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dibs/dibs/backend/memlock"
	"github.com/dibs/dibs/internal/driver"
)

// recallHook is a store that reports when the holder reads the record, which is the last step before the
// handler.
type recallHook struct {
	driver.Driver
	report func()
}

func (s recallHook) Recall(ctx context.Context, name string) (driver.Record, error) {
	if status, _ := s.Inspect(ctx, name); len(status.Holders) > 0 {
		defer s.report()
	}
	return s.Driver.Recall(ctx, name)
}

func TestHangingUpAsTheRunBeginsCausesNoSecondRun(t *testing.T) {
	// With one processor, the run gets ahead of the goroutine that passes the hang-up on.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, func(t *testing.T) {
		ctx, hangUp := context.WithCancel(t.Context())
		defer hangUp()
		a := newAPIOn(t, driver.NewBackend(func(client driver.Listener) (driver.Driver, error) {
			store, err := driver.Attach(memlock.New(), client)
			return recallHook{store, hangUp}, err
		}), slow)
		a.ServeHTTP(httptest.NewRecorder(), charge().WithContext(ctx))
		a.want(charge(), http.StatusCreated, false)
		a.wantRuns(1)
	})
}

// The order is the one that docs/idempotency.md shows.
func TestATimeoutAroundTheMiddlewareCausesNoSecondRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newAPI(t, func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(time.Minute) // ignores its context
			echo(w, r)
		})
		a.Handler = http.TimeoutHandler(a.Handler, time.Second, "")
		for _, want := range []int{http.StatusServiceUnavailable, http.StatusConflict} {
			response := httptest.NewRecorder()
			a.ServeHTTP(response, charge())
			if response.Code != want {
				t.Fatalf("got %d, want %d", response.Code, want)
			}
		}
		time.Sleep(time.Minute)
		a.want(charge(), http.StatusCreated, true)
		a.wantRuns(1)
	})
}
