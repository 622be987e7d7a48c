package redislock_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/redislock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// go-redis prints every failed dial and every failover.
func init() { logging.Disable() }

// bothWays is the ends of a URL's query that turn scripts on and off.
var bothWays = []string{"scripts=on", "scripts=off"}

// brief and briefly keep a test that loses no lock from waiting out a whole recovery.
const brief = "recovery=1s"

var briefly = redislock.WithRecovery(time.Second)

// lasting outlives any fault that a test injects.
var lasting = dibs.WithTTL(5 * time.Minute)

// deaf is the client of a driver that a test calls itself.
const deaf = driver.NopListener("00000000000000af")

func openDriver(t *testing.T, url string) driver.Driver {
	t.Helper()
	store, err := driver.Open(t.Context(), url, deaf, driver.OpenOptions{})
	must(t, err)
	t.Cleanup(func() { _ = store.Close() })
	return store
}

func request(name string) driver.Request {
	return driver.Request{Name: name, ID: driver.NewID(deaf.ID()), Mode: driver.Exclusive, TTL: time.Hour}
}

// ownSession is a session on the caller's client.
func ownSession(t *testing.T, client redis.UniversalClient, opts ...redislock.Option) session {
	locks := dibs.New(redislock.New(client, opts...))
	t.Cleanup(func() { _ = errors.Join(locks.Close(), client.Close()) })
	return session{locks, t}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantErr(t *testing.T, err, target error, text string) {
	t.Helper()
	if !errors.Is(err, target) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want %v with %q", err, target, text)
	}
}

// try makes one attempt, and releases what it gets.
func (s session) try(name string) error {
	return s.Do(s.t.Context(), name, func(context.Context) error { return nil }, dibs.WithWait(0))
}

// awaitBusy waits until the store answers, and then name has to be held.
func (s session) awaitBusy(name string) {
	s.t.Helper()
	wantErr(s.t, s.answered(func() error { return s.try(name) }), dibs.ErrBusy, "")
}

// answered repeats call through an outage.
func (s session) answered(call func() error) (err error) {
	s.t.Helper()
	rig.Eventually(s.t, "the store answers", func() error {
		err = call()
		if errors.Is(err, dibs.ErrUnavailable) {
			return err
		}
		return nil
	})
	return err
}

// wantKept checks that a lease can be renewed once the store answers.
func (s session) wantKept(lease *dibs.Lease) {
	s.t.Helper()
	must(s.t, s.answered(func() error { return lease.Extend(s.t.Context()) }))
}
