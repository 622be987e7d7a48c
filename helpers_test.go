package dibs_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/memlock"
	"github.com/dibs/dibs/internal/driver"
)

// These tests are about the client's timing and bookkeeping. They run on memlock
// in a synctest bubble, which also fails a test that leaves a goroutine behind.

const ttl = 15 * time.Second

var bg = context.Background()

type fixture struct {
	*testing.T
	backend dibs.Backend
}

func inBubble(t *testing.T, test func(f fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(fixture{t, memlock.New()}) })
}

// client returns a client and the link between it and the store.
func (f fixture) client(opts ...dibs.ClientOption) (*dibs.Client, *link) {
	l := &link{}
	c := dibs.New(driver.NewBackend(func(listener driver.Listener) (_ driver.Driver, err error) {
		l.Listener = listener
		l.Driver, err = driver.Attach(f.backend, l)
		return l, err
	}), opts...)
	f.Cleanup(func() { f.want(c.Close(), nil) })
	return c, l
}

// want checks that err matches each target, or is nil for a nil target.
func (f fixture) want(err error, targets ...error) {
	f.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			f.Fatalf("got error %v, want %v", err, target)
		}
	}
	if errors.Is(err, dibs.ErrBusy) && errors.Is(err, dibs.ErrUnavailable) {
		f.Fatalf("error is both busy and unavailable: %v", err)
	}
}

func (f fixture) acquire(c *dibs.Client, name string, opts ...dibs.Option) *dibs.Lease {
	f.Helper()
	return f.acquireIn(bg, c, name, opts...)
}

func (f fixture) acquireIn(ctx context.Context, c *dibs.Client, name string, opts ...dibs.Option) *dibs.Lease {
	f.Helper()
	lease, err := c.Acquire(ctx, name, opts...)
	f.want(err, nil)
	return lease
}

func (f fixture) release(leases ...*dibs.Lease) {
	f.Helper()
	for _, lease := range leases {
		f.want(lease.Release(bg), nil)
	}
}

func (f fixture) status(c *dibs.Client, name string) dibs.Status {
	f.Helper()
	status, err := c.Inspect(bg, name)
	f.want(err, nil)
	return status
}

// start runs work in the background until it blocks.
func start(work func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	synctest.Wait()
	return done
}

func nothing(context.Context) error { return nil }

var errDown = errors.New("the link is down")

// link delays, fails and counts a client's calls to the real store.
type link struct {
	driver.Driver
	driver.Listener

	down, silent, deaf atomic.Bool
	outward, back      atomic.Int64 // delays, as time.Duration
	signalDelay        atomic.Int64

	acquires, releases, renewCalls, renewals atomic.Int64
}

func (l *link) delay(outward, back time.Duration) {
	l.outward.Store(int64(outward))
	l.back.Store(int64(back))
}

func (l *link) carry(call func()) error {
	if l.silent.Load() {
		time.Sleep(driver.CallTimeout)
		return errDown
	}
	if l.down.Load() {
		return errDown
	}
	back := l.back.Load()
	time.Sleep(time.Duration(l.outward.Load()))
	call()
	time.Sleep(time.Duration(back))
	return nil
}

func (l *link) Acquire(ctx context.Context, req driver.Request) (reply driver.Reply, err error) {
	l.acquires.Add(1)
	err = l.carry(func() { reply, _ = l.Driver.Acquire(ctx, req) })
	return reply, err
}

func (l *link) Release(ctx context.Context, req driver.Request) (missing bool, err error) {
	l.releases.Add(1)
	err = l.carry(func() { missing, _ = l.Driver.Release(ctx, req) })
	return missing, err
}

func (l *link) Renew(ctx context.Context, reqs []driver.Request) (renewals []driver.Renewal) {
	l.renewCalls.Add(1)
	l.renewals.Add(int64(len(reqs)))
	if err := l.carry(func() { renewals = l.Driver.Renew(ctx, reqs) }); err != nil {
		for range reqs {
			renewals = append(renewals, driver.Renewal{Err: err})
		}
	}
	return renewals
}

func (l *link) Record(ctx context.Context, req driver.Request, value []byte, keep time.Duration) (recorded bool, err error) {
	err = l.carry(func() { recorded, _ = l.Driver.Record(ctx, req, value, keep) })
	return recorded, err
}

func (l *link) Granted(handOff driver.HandOff) {
	if !l.deaf.Load() {
		time.AfterFunc(time.Duration(l.signalDelay.Load()), func() { l.Listener.Granted(handOff) })
	}
}
