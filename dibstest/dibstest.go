// Package dibstest is a store for unit tests of code that takes locks. It lives in
// memory, works inside [testing/synctest], and can lose a lock, go down or cut a client off on demand.
package dibstest

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/memlock"
	"github.com/dibs/dibs/internal/driver"
)

// Store is one store, which its clients share as processes share a server. It is
// safe for concurrent use.
type Store struct {
	t      testing.TB
	memory dibs.Backend
	down   atomic.Bool
	links  sync.Map // each client's driver

	mu      sync.Mutex
	drivers []*clientDriver
}

// NewStore returns an empty store that lasts until the end of the test.
func NewStore(t testing.TB) *Store { return &Store{t: t, memory: memlock.New()} }

// Client returns a new client, which stands for one process. It is closed at the end
// of the test, and any lease that it still has is lost then.
func (s *Store) Client(opts ...dibs.ClientOption) *dibs.Client {
	d := &clientDriver{store: s}
	client := dibs.New(driver.NewBackend(d.attach), opts...)
	s.links.Store(client, d)
	s.t.Cleanup(func() {
		ended, end := context.WithCancel(context.Background())
		end()
		_ = client.Shutdown(ended) // it takes no more locks from here on
		d.dropAll()
		_ = client.Close()
	})
	return client
}

// Revoke takes the lock away from all its holders, as if it had expired. When it
// returns, their contexts have ended with [dibs.ErrLost], and the next waiter may
// proceed. name may also be a key whose [dibs.Client.Once] is running.
func (s *Store) Revoke(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.drivers) == 0 {
		return
	}
	memory, ctx := s.drivers[0].Driver, context.Background()
	for _, name := range []string{name, driver.OnceName(name)} {
		status, err := memory.Inspect(ctx, name)
		for _, holder := range status.Holders {
			for _, d := range s.drivers { // tell the holder before the hand-off, or two leases would be valid at once
				d.client.Dropped(holder.ID)
			}
			_, breakErr := memory.Break(ctx, name, holder.ID)
			err = errors.Join(err, breakErr)
		}
		if err != nil {
			s.t.Errorf("dibstest: revoking %q: %v", name, err)
		}
	}
}

// Down makes every call fail with [dibs.ErrUnavailable] until [Store.Up]. The store
// keeps its locks and its clock runs on, so a lease is lost if that lasts for its TTL.
func (s *Store) Down() { s.down.Store(true) }

// Up ends an outage.
func (s *Store) Up() {
	s.down.Store(false)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range s.drivers {
		d.client.WakeAll()
	}
}

// Cut takes the store away from one of its clients until [Store.Heal], as [Store.Down] does
// from all. The client's leases are lost within their TTL, and others then take over.
func (s *Store) Cut(client *dibs.Client) {
	s.t.Helper()
	if d := s.driverOf(client); d != nil {
		d.cut.Store(true)
	}
}

// Heal undoes [Store.Cut].
func (s *Store) Heal(client *dibs.Client) {
	s.t.Helper()
	if d := s.driverOf(client); d != nil && d.cut.Swap(false) && d.client != nil {
		d.client.WakeAll()
	}
}

func (s *Store) driverOf(client *dibs.Client) *clientDriver {
	s.t.Helper()
	d, ok := s.links.Load(client)
	if !ok {
		s.t.Errorf("dibstest: that client is not from this store's Client")
		return nil
	}
	return d.(*clientDriver)
}
