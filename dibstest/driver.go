package dibstest

import (
	"context"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

var errDown = fmt.Errorf("dibstest: the store is down, so %w", driver.ErrNotSent)

// clientDriver is one client's driver. It passes each call to the memory store, unless the store is down for it.
type clientDriver struct {
	driver.Driver
	store  *Store
	client driver.Listener
	claims sync.Map // the set of IDs of the client's claims that may hold a lock
	cut    atomic.Bool
}

func (d *clientDriver) down() bool { return d.store.down.Load() || d.cut.Load() }

// signals keeps a hand-off from a client that is cut off.
type signals struct {
	driver.Listener
	d *clientDriver
}

func (s signals) Granted(handOff driver.HandOff) {
	if !s.d.down() {
		s.Listener.Granted(handOff)
	}
}

func (d *clientDriver) attach(client driver.Listener) (driver.Driver, error) {
	memory, err := driver.Attach(d.store.memory, signals{client, d})
	if err != nil {
		return nil, err
	}
	d.Driver, d.client = memory, client
	d.store.mu.Lock()
	defer d.store.mu.Unlock()
	d.store.drivers = append(d.store.drivers, d)
	return d, nil
}

// dropAll ends the client's leases, so that the end of a test does not wait for a forgotten one to expire.
func (d *clientDriver) dropAll() {
	for id := range d.claims.Range {
		d.client.Dropped(id.(string))
	}
}

func whileUp[T any](d *clientDriver, call func() (T, error)) (none T, _ error) {
	if d.down() {
		return none, errDown
	}
	return call()
}

func (d *clientDriver) Acquire(ctx context.Context, req driver.Request) (driver.Reply, error) {
	return whileUp(d, func() (driver.Reply, error) {
		d.claims.Store(req.ID, nil)
		return d.Driver.Acquire(ctx, req)
	})
}

func (d *clientDriver) Transfer(ctx context.Context, t driver.Transfer) (driver.Reply, error) {
	return whileUp(d, func() (driver.Reply, error) {
		d.claims.Store(t.ID, nil)
		return d.Driver.Transfer(ctx, t)
	})
}

func (d *clientDriver) Renew(ctx context.Context, reqs []driver.Request) []driver.Renewal {
	if !d.down() {
		return d.Driver.Renew(ctx, reqs)
	}
	renewals := make([]driver.Renewal, len(reqs))
	for i := range renewals {
		renewals[i].Err = errDown
	}
	return renewals
}

func (d *clientDriver) Release(ctx context.Context, req driver.Request) (bool, error) {
	d.claims.Delete(req.ID)
	return whileUp(d, func() (bool, error) { return d.Driver.Release(ctx, req) })
}

func (d *clientDriver) Record(ctx context.Context, req driver.Request, value []byte, keep time.Duration) (bool, error) {
	return whileUp(d, func() (bool, error) { return d.Driver.Record(ctx, req, value, keep) })
}

func (d *clientDriver) Recall(ctx context.Context, name string) (driver.Record, error) {
	return whileUp(d, func() (driver.Record, error) { return d.Driver.Recall(ctx, name) })
}

func (d *clientDriver) Forget(ctx context.Context, name string) (bool, error) {
	return whileUp(d, func() (bool, error) { return d.Driver.Forget(ctx, name) })
}

func (d *clientDriver) Inspect(ctx context.Context, name string) (driver.Status, error) {
	return whileUp(d, func() (driver.Status, error) { return d.Driver.Inspect(ctx, name) })
}

func (d *clientDriver) List(ctx context.Context, prefix string) iter.Seq2[driver.Status, error] {
	if !d.down() {
		return d.Driver.List(ctx, prefix)
	}
	return func(yield func(driver.Status, error) bool) { yield(driver.Status{}, errDown) }
}

func (d *clientDriver) Break(ctx context.Context, name, id string) (bool, error) {
	return whileUp(d, func() (bool, error) { return d.Driver.Break(ctx, name, id) })
}

func (d *clientDriver) Ping(ctx context.Context) error {
	if d.down() {
		return errDown
	}
	return d.Driver.Ping(ctx)
}
