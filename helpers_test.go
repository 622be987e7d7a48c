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
	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
)

// These tests are about the client's timing and bookkeeping. They run on memlock
// in a synctest bubble, which also fails a test that leaves a goroutine behind.

const ttl = 15 * time.Second

var bg = context.Background()

func init() { core.CheckInvariants = true }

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
	recoveryLink

	down, silent, deaf atomic.Bool
	recordsFail        atomic.Bool
	outward, back      atomic.Int64 // delays, as time.Duration
	signalDelay        atomic.Int64
	batching           atomic.Int64 // how long an Acquire waits to leave
	service, busyUntil atomic.Int64 // see serveInTurn

	acquires, releases, renewCalls, renewals atomic.Int64
	tombstones                               atomic.Int64
	inspections                              atomic.Int64
	repliesToLose                            atomic.Int64 // of Transfer and Forget
	closed                                   atomic.Bool
}

func (l *link) delay(outward, back time.Duration) {
	l.outward.Store(int64(outward))
	l.back.Store(int64(back))
}

// serveInTurn has the store spend so long on each call, one after another.
func (l *link) serveInTurn(service time.Duration) { l.service.Store(int64(service)) }

func (l *link) awaitTurn() {
	for service := l.service.Load(); service > 0; {
		busyUntil := l.busyUntil.Load()
		if end := max(busyUntil, time.Now().UnixNano()) + service; l.busyUntil.CompareAndSwap(busyUntil, end) {
			time.Sleep(time.Until(time.Unix(0, end)))
			return
		}
	}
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
	l.awaitTurn()
	call()
	time.Sleep(time.Duration(back))
	return nil
}

func (l *link) Acquire(ctx context.Context, req driver.Request) (reply driver.Reply, err error) {
	if batching := l.batching.Load(); batching > 0 {
		time.Sleep(time.Duration(batching))
		if ctx.Err() != nil {
			return reply, driver.ErrNotSent
		}
	}
	l.acquires.Add(1)
	err = l.carry(func() { reply, _ = l.Driver.Acquire(context.WithoutCancel(ctx), req) }) // it has left
	return reply, err
}

func (l *link) Release(ctx context.Context, req driver.Request) (missing bool, err error) {
	l.releases.Add(1)
	if req.InDoubt {
		l.tombstones.Add(1)
	}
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
	if l.recordsFail.Load() {
		return false, errDown
	}
	err = l.carry(func() { recorded, _ = l.Driver.Record(ctx, req, value, keep) })
	return recorded, err
}

func (l *link) Recall(ctx context.Context, name string) (record driver.Record, err error) {
	err = l.carry(func() { record, _ = l.Driver.Recall(ctx, name) })
	return record, err
}

func (l *link) Transfer(ctx context.Context, t driver.Transfer) (reply driver.Reply, err error) {
	err = l.carry(func() { reply, _ = l.Driver.Transfer(context.WithoutCancel(ctx), t) })
	if err == nil && l.repliesToLose.Add(-1) >= 0 {
		return driver.Reply{}, errDown
	}
	return reply, err
}

func (l *link) Forget(ctx context.Context, name string) (found bool, err error) {
	err = l.carry(func() { found, _ = l.Driver.Forget(ctx, name) })
	if err == nil && l.repliesToLose.Add(-1) >= 0 {
		return false, errDown
	}
	return found, err
}

func (l *link) Inspect(ctx context.Context, name string) (status driver.Status, err error) {
	l.inspections.Add(1)
	err = l.carry(func() { status, _ = l.Driver.Inspect(ctx, name) })
	return status, err
}

func (l *link) Ping(ctx context.Context) error {
	return l.carry(func() { _ = l.Driver.Ping(ctx) })
}

func (l *link) Close() error {
	l.closed.Store(true)
	return l.Driver.Close()
}

func (l *link) Granted(handOff driver.HandOff) {
	if !l.deaf.Load() {
		time.AfterFunc(time.Duration(l.signalDelay.Load()), func() { l.Listener.Granted(handOff) })
	}
}
