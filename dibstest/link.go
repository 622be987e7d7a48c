package dibstest

import (
	"context"
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

var errDown = fmt.Errorf("dibstest: the store is down, so %w", driver.ErrNotSent)

// link is one client's driver: the memory store's, unless the store is down.
type link struct {
	driver.Driver
	store  *Store
	client driver.Listener
	claims sync.Map // the IDs of those that may hold a lock
}

func (l *link) attach(client driver.Listener) (driver.Driver, error) {
	memory, err := driver.Attach(l.store.memory, client)
	if err != nil {
		return nil, err
	}
	l.Driver, l.client = memory, client
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	l.store.links = append(l.store.links, l)
	return l, nil
}

// dropAll spares the end of a test the wait for a forgotten lease to expire.
func (l *link) dropAll() {
	for id := range l.claims.Range {
		l.client.Dropped(id.(string))
	}
}

func whileUp[T any](l *link, call func() (T, error)) (none T, _ error) {
	if l.store.down.Load() {
		return none, errDown
	}
	return call()
}

func (l *link) Acquire(ctx context.Context, req driver.Request) (driver.Reply, error) {
	return whileUp(l, func() (driver.Reply, error) {
		l.claims.Store(req.ID, nil)
		return l.Driver.Acquire(ctx, req)
	})
}

func (l *link) Transfer(ctx context.Context, t driver.Transfer) (driver.Reply, error) {
	return whileUp(l, func() (driver.Reply, error) {
		l.claims.Store(t.ID, nil)
		return l.Driver.Transfer(ctx, t)
	})
}

func (l *link) Renew(ctx context.Context, reqs []driver.Request) []driver.Renewal {
	if !l.store.down.Load() {
		return l.Driver.Renew(ctx, reqs)
	}
	renewals := make([]driver.Renewal, len(reqs))
	for i := range renewals {
		renewals[i].Err = errDown
	}
	return renewals
}

func (l *link) Release(ctx context.Context, req driver.Request) (bool, error) {
	l.claims.Delete(req.ID)
	return whileUp(l, func() (bool, error) { return l.Driver.Release(ctx, req) })
}

func (l *link) Record(ctx context.Context, req driver.Request, value []byte, keep time.Duration) (bool, error) {
	return whileUp(l, func() (bool, error) { return l.Driver.Record(ctx, req, value, keep) })
}

func (l *link) Recall(ctx context.Context, name string) (driver.Record, error) {
	return whileUp(l, func() (driver.Record, error) { return l.Driver.Recall(ctx, name) })
}

func (l *link) Forget(ctx context.Context, name string) (bool, error) {
	return whileUp(l, func() (bool, error) { return l.Driver.Forget(ctx, name) })
}

func (l *link) Inspect(ctx context.Context, name string) (driver.Status, error) {
	return whileUp(l, func() (driver.Status, error) { return l.Driver.Inspect(ctx, name) })
}

func (l *link) List(ctx context.Context, prefix string) iter.Seq2[driver.Status, error] {
	if !l.store.down.Load() {
		return l.Driver.List(ctx, prefix)
	}
	return func(yield func(driver.Status, error) bool) { yield(driver.Status{}, errDown) }
}

func (l *link) Break(ctx context.Context, name, id string) (bool, error) {
	return whileUp(l, func() (bool, error) { return l.Driver.Break(ctx, name, id) })
}

func (l *link) Ping(ctx context.Context) error {
	if l.store.down.Load() {
		return errDown
	}
	return l.Driver.Ping(ctx)
}
