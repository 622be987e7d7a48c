package sqltest

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// Refuse checks that each URL fails to open with an error of this kind, which has
// the text that goes with the URL and does not have the password s3cret.
func Refuse(t *testing.T, kind error, urls map[string]string) {
	t.Helper()
	for url, text := range urls {
		_, err := dibs.Open(t.Context(), url)
		WantError(t, err, kind, text)
		if strings.Contains(err.Error(), "s3cret") {
			t.Errorf("the error shows the password: %v", err)
		}
	}
}

// HandOff takes, renews and hands over a lock at url.
func HandOff(t *testing.T, url string) {
	t.Helper()
	lease := Hold(t, Open(t, url), "n")
	outcome := Enqueue(t, Open(t, url), "n")
	Must(t, errors.Join(lease.Extend(t.Context()), lease.Release(t.Context()), <-outcome))
}

// ShareSmallPool checks that 50 holders and 50 waiters on backend, whose pool has
// two connections, leave room for the application's query.
func ShareSmallPool(t *testing.T, s Store, backend dibs.Backend, query func(context.Context) error) {
	client, rival := dibs.New(backend), s.Client(t)
	t.Cleanup(func() { Must(t, client.Close()) })
	var held, wanted []*dibs.Lease
	var outcomes []<-chan error
	for i := range 50 {
		held = append(held, Hold(t, client, "held"+strconv.Itoa(i)))
		wanted = append(wanted, Hold(t, rival, "wanted"+strconv.Itoa(i)))
		outcomes = append(outcomes, Enqueue(t, client, wanted[i].Name()))
	}
	ctx, cancel := context.WithTimeout(t.Context(), rig.Timeout)
	defer cancel()
	Together(t, 50, func(i int) error {
		return errors.Join(query(ctx), held[i].Extend(ctx), wanted[i].Release(ctx), <-outcomes[i], query(ctx))
	})
}

// RideOut checks that a holder and a waiter on url live through an outage, and
// that tokens go on rising.
func RideOut(t *testing.T, url string, outage func()) {
	holder, waiter := Open(t, url, dibs.WithTTL(time.Hour)), Open(t, url)
	last := Token(t, holder, "idle")
	lease := Hold(t, holder, "n")
	outcome := Enqueue(t, waiter, "n")
	outage()

	rig.Eventually(t, "the lease is renewed", func() error {
		Must(t, context.Cause(lease.Context()))
		return lease.Extend(t.Context())
	})
	_, err := Open(t, url).TryAcquire(t.Context(), "n")
	WantError(t, err, dibs.ErrBusy, `"n"`)
	Must(t, lease.Release(t.Context()))
	Must(t, <-outcome)
	wantAbove(t, lease.Token(), Token(t, holder, "n"))
	wantAbove(t, last, Token(t, holder, "idle"))
}

// CutOffMidTransaction checks that a client that goes silent while its transaction has a
// row locked does not keep it (G2).
func CutOffMidTransaction(t *testing.T, s Store, addr string) {
	rival, proxy := s.Client(t), rig.NewProxy(t, addr)
	victim := Attach(t, s.Backend(t, func(string) string { return proxy.Addr }))
	lease := Hold(t, rival, "n", dibs.WithTTL(time.Hour))
	_, err := victim.Inspect(t.Context(), "n")
	Must(t, err)

	proxy.Delay(100 * time.Millisecond)
	defer proxy.Heal()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go func() {
		for ctx.Err() == nil {
			_, _ = victim.Break(ctx, "n", "")
		}
	}()
	rig.Eventually(t, "the client is cut off while it has the row", func() error {
		proxy.Block(rig.Requests)
		time.Sleep(200 * time.Millisecond)
		if len(s.Rows(t, "SELECT name FROM $t FOR UPDATE SKIP LOCKED")) == 0 {
			return nil
		}
		proxy.Block(0)
		time.Sleep(100 * time.Millisecond)
		return errors.New("the row is free")
	})
	rig.Eventually(t, "the row is free", func() error { return lease.Extend(t.Context()) })
}

// CutOffMidHandOff is CutOffMidTransaction for a script that fails once it has the lock's row.
func CutOffMidHandOff(t *testing.T, s Store, addr string) {
	proxy := rig.NewProxy(t, addr)
	victim, rival := Attach(t, s.Backend(t, func(string) string { return proxy.Addr })), Attach(t, s.Backend(t, Direct))
	held := victim.Claim("n", driver.Exclusive, true)
	wanted := victim.Claim("n", driver.Exclusive, false)
	blocker, err := s.DB.Begin()
	Must(t, err)
	defer blocker.Rollback() //nolint:errcheck // the test is over
	_, err = blocker.Exec("DELETE FROM " + s.Table + "_claims WHERE claim_id = '" + wanted.ID + "'")
	Must(t, err)

	proxy.HoldBack("ROLLBACK")
	defer proxy.Heal()
	go func() { _, _ = victim.Release(context.Background(), held) }()
	rig.Eventually(t, "the client is cut off before it can roll back", func() error {
		if !proxy.HeldBack() {
			return errors.New("it is not")
		}
		return nil
	})
	proxy.Block(rig.Requests)
	rig.Eventually(t, "the row is free", func() error { return rival.Renew(t.Context(), []driver.Request{held})[0].Err })
}

// PollCheaply checks that a client polls for all its waiters at once, backs off,
// and stops when they have left.
func PollCheaply(t *testing.T, s Store, addr string) {
	proxy := rig.NewProxy(t, addr)
	holder, waiter := Attach(t, s.Backend(t, Direct)), Attach(t, s.Backend(t, func(string) string { return proxy.Addr }))
	wanted := make([]driver.Request, 30)
	Together(t, len(wanted), func(i int) error {
		wanted[i] = waiter.Request(strconv.Itoa(i), driver.Exclusive)
		return errors.Join(errorOf(holder.Acquire(t.Context(), holder.Request(wanted[i].Name, driver.Exclusive))), errorOf(waiter.Acquire(t.Context(), wanted[i])))
	})
	// A sweep takes a few round trips, and more if it needs a connection of its own. Sweeps
	// become rare, so one of the first seconds has none.
	wantRate := func(perSecond float64) {
		time.Sleep(time.Second)
		var rates []float64
		for range 5 {
			start, before := time.Now(), proxy.RoundTrips()
			time.Sleep(time.Second)
			rate := float64(proxy.RoundTrips()-before) / time.Since(start).Seconds()
			if rate <= perSecond {
				return
			}
			rates = append(rates, rate)
		}
		t.Fatalf("the round trips a second were %.0f", rates)
	}
	wantRate(11)
	Together(t, len(wanted), func(i int) error { return errorOf(waiter.Release(t.Context(), wanted[i])) })
	wantRate(0)
}

// OvertakenRenewal checks that a renewal that is slow at the server does not take
// back the time that a later one was given (G6).
func OvertakenRenewal(t *testing.T, s Store) {
	p := Attach(t, s.Backend(t, Direct))
	held := p.Claim("n", driver.Exclusive, true)
	s.Exec(t, "UPDATE $t SET expires = '2100-01-01 00:00:00'")
	later := s.Rows(t, "SELECT expires FROM $t")
	Must(t, p.Renew(t.Context(), []driver.Request{held})[0].Err)
	wantRows(t, s.Rows(t, "SELECT expires FROM $t"), later...)
}
