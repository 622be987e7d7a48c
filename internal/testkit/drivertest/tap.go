package drivertest

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

var errCut = errors.New("the test cut this call off")

// tap sits between a client and its real driver, to count calls and to lose them.
type tap struct {
	driver.Driver
	cut         atomic.Bool  // no call reaches the store, as if the process had died
	dropSignals atomic.Bool  // no signal reaches the client
	lostReplies atomic.Int64 // this many calls take effect and then fail
	calls       atomic.Int64 // of Acquire and Release
	underWay    atomic.Int64 // calls, other than renewals

	turnedAway idSet
	removed    idSet  // the store confirmed their Release
	unanswered *idSet // an Acquire failed, and may have arrived
}

func (t *tap) claimsTurnedAway() int { return len(t.turnedAway.list()) }

// cutOff stops all calls, and returns once those in flight are over, since one could still win a lock.
func (w *world) cutOff(c *client) {
	w.Helper()
	c.tap.cut.Store(true)
	w.until("the calls under way are over", func() bool { return c.tap.underWay.Load() == 0 })
}

func (t *tap) through(call func() error) error {
	t.underWay.Add(1)
	defer t.underWay.Add(-1)
	if t.cut.Load() {
		return errCut
	}
	err := call()
	if err == nil && t.lostReplies.Add(-1) >= 0 {
		return errCut
	}
	return err
}

func (t *tap) Acquire(ctx context.Context, req driver.Request) (reply driver.Reply, err error) {
	t.calls.Add(1)
	err = t.through(func() (err error) {
		reply, err = t.Driver.Acquire(ctx, req)
		return err
	})
	switch {
	case err == nil && !reply.Granted:
		t.turnedAway.add(req.ID)
	case err != nil && !driver.Refused(err) && !errors.Is(err, driver.ErrNotSent):
		t.unanswered.add(req.ID)
	}
	return reply, err
}

func (t *tap) Release(ctx context.Context, req driver.Request) (missing bool, err error) {
	t.calls.Add(1)
	err = t.through(func() (err error) {
		missing, err = t.Driver.Release(ctx, req)
		return err
	})
	if err == nil {
		t.removed.add(req.ID)
	}
	return missing, err
}

func (t *tap) Record(ctx context.Context, req driver.Request, value []byte, keep time.Duration) (recorded bool, err error) {
	err = t.through(func() (err error) {
		recorded, err = t.Driver.Record(ctx, req, value, keep)
		return err
	})
	return recorded, err
}

func (t *tap) Renew(ctx context.Context, reqs []driver.Request) []driver.Renewal {
	if t.cut.Load() {
		return slices.Repeat([]driver.Renewal{{Err: errCut}}, len(reqs))
	}
	return t.Driver.Renew(ctx, reqs)
}

func (t *tap) Forget(ctx context.Context, name string) (found bool, err error) {
	err = t.through(func() (err error) {
		found, err = t.Driver.Forget(ctx, name)
		return err
	})
	return found, err
}

func (t *tap) Inspect(ctx context.Context, name string) (driver.Status, error) {
	if t.cut.Load() {
		return driver.Status{}, errCut
	}
	return t.Driver.Inspect(ctx, name)
}

func (t *tap) Break(ctx context.Context, name, id string) (broken bool, err error) {
	err = t.through(func() (err error) {
		broken, err = t.Driver.Break(ctx, name, id)
		return err
	})
	return broken, err
}

func (t *tap) CheckIncarnation(ctx context.Context) error {
	if t.cut.Load() {
		return errCut
	}
	return t.Driver.CheckIncarnation(ctx)
}

func (t *tap) Restore(ctx context.Context, holders []driver.Holder) []driver.Renewal {
	if t.cut.Load() {
		return slices.Repeat([]driver.Renewal{{Err: errCut}}, len(holders))
	}
	return t.Driver.Restore(ctx, holders)
}

func (t *tap) Transfer(ctx context.Context, transfer driver.Transfer) (reply driver.Reply, err error) {
	err = t.through(func() (err error) {
		reply, err = t.Driver.Transfer(ctx, transfer)
		return err
	})
	if err != nil {
		t.unanswered.add(transfer.ID)
	}
	return reply, err
}

type tappedListener struct {
	driver.Listener
	tap *tap
}

func (l tappedListener) getsSignals() bool { return !l.tap.cut.Load() && !l.tap.dropSignals.Load() }

func (l tappedListener) Granted(handOff driver.HandOff) {
	if l.getsSignals() {
		l.Listener.Granted(handOff)
	}
}

func (l tappedListener) Wake(id string) {
	if l.getsSignals() {
		l.Listener.Wake(id)
	}
}

func (l tappedListener) WakeAll() {
	if l.getsSignals() {
		l.Listener.WakeAll()
	}
}

// idSet is a set of claim IDs that is safe for concurrent use.
type idSet struct {
	mu  sync.Mutex
	ids map[string]bool
}

func (s *idSet) add(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ids == nil {
		s.ids = map[string]bool{}
	}
	s.ids[id] = true
}

func (s *idSet) list() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.ids))
}
