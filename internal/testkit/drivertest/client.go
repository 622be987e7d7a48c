package drivertest

import (
	"context"
	"sync"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
)

// client stands for one process.
type client struct {
	*dibs.Client
	*links // nil unless it is remote
	tap    *tap

	mu     sync.Mutex
	leases []*dibs.Lease
	over   bool // the test is cleaning up
}

func (w *world) client(opts ...dibs.ClientOption) *client { return w.connect(direct, opts) }

func (w *world) clients(n int, opts ...dibs.ClientOption) (clients []*client) {
	for range n {
		clients = append(clients, w.client(opts...))
	}
	return clients
}

// remoteClient reaches each server through a fault proxy.
func (w *world) remoteClient(opts ...dibs.ClientOption) *client {
	links := w.newLinks()
	c := w.connect(links.route, opts)
	c.links = links
	w.Cleanup(links.heal)
	return c
}

func (w *world) connect(route Route, opts []dibs.ClientOption) *client {
	backend := w.store.Backend(w.t, route)
	c := &client{tap: &tap{unanswered: &w.unanswered}}
	c.Client = dibs.New(driver.NewBackend(func(listener driver.Listener) (_ driver.Driver, err error) {
		c.tap.Driver, err = driver.Attach(backend, tappedListener{listener, c.tap})
		return c.tap, err
	}), opts...)
	w.Cleanup(func() {
		c.mu.Lock()
		leases := c.leases
		c.over = true
		c.mu.Unlock()
		for _, lease := range leases {
			_ = lease.Release(w.ctx)
		}
		if err := c.Close(); err != nil {
			w.Errorf("Close: %v", err)
		}
	})
	return c
}

func (c *client) take(ctx context.Context, name string, opts ...dibs.Option) (*dibs.Lease, error) {
	return c.keep(c.Acquire(ctx, name, opts...))
}

func (c *client) try(ctx context.Context, name string, opts ...dibs.Option) (*dibs.Lease, error) {
	return c.keep(c.TryAcquire(ctx, name, opts...))
}

func (c *client) keep(lease *dibs.Lease, err error) (*dibs.Lease, error) {
	if err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.leases = append(c.leases, lease)
		if c.over {
			_ = lease.Release(context.Background()) // or Close would wait for it to expire
		}
	}
	return lease, err
}
