package kubelock

import (
	"context"
	"iter"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/casstore"
)

// store is the driver.Driver. Each call that can be a client's first waits for the exec
// plugin before its time limit begins.
type store struct {
	*casstore.Store
	api *api
}

func newStore(a *api, client driver.Listener) store {
	config := casstore.Config{Values: leases{a}, Keys: keys, MaxCalls: maxCalls, FirstToken: a.firstToken, Diagnose: a.diagnose, Close: a.close}
	return store{casstore.New(config, client), a}
}

func loggedIn[T any](ctx context.Context, s store, call func() (T, error)) (none T, _ error) {
	if _, err := s.api.logIn(ctx); err != nil {
		return none, driver.NotSent(err)
	}
	return call()
}

func (s store) Acquire(ctx context.Context, req driver.Request) (driver.Reply, error) {
	return loggedIn(ctx, s, func() (driver.Reply, error) { return s.Store.Acquire(ctx, req) })
}

func (s store) Transfer(ctx context.Context, t driver.Transfer) (driver.Reply, error) {
	return loggedIn(ctx, s, func() (driver.Reply, error) { return s.Store.Transfer(ctx, t) })
}

func (s store) Recall(ctx context.Context, name string) (driver.Record, error) {
	return loggedIn(ctx, s, func() (driver.Record, error) { return s.Store.Recall(ctx, name) })
}

func (s store) Forget(ctx context.Context, name string) (bool, error) {
	return loggedIn(ctx, s, func() (bool, error) { return s.Store.Forget(ctx, name) })
}

func (s store) Inspect(ctx context.Context, name string) (driver.Status, error) {
	return loggedIn(ctx, s, func() (driver.Status, error) { return s.Store.Inspect(ctx, name) })
}

func (s store) Break(ctx context.Context, name, id string) (bool, error) {
	return loggedIn(ctx, s, func() (bool, error) { return s.Store.Break(ctx, name, id) })
}

func (s store) List(ctx context.Context, prefix string) iter.Seq2[driver.Status, error] {
	return func(yield func(driver.Status, error) bool) {
		if _, err := s.api.logIn(ctx); err != nil {
			yield(driver.Status{}, err)
			return
		}
		s.Store.List(ctx, prefix)(yield)
	}
}

// Ping also tries the writes that a lock needs.
func (s store) Ping(ctx context.Context) error {
	if err := s.checkReadable(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, driver.CallTimeout)
	defer cancel()
	return s.api.dryRunWrites(ctx)
}

// checkReadable proves that the store can be read, which is all that some users may do.
func (s store) checkReadable(ctx context.Context) error {
	if _, err := s.api.logIn(ctx); err != nil {
		return err
	}
	return s.Store.Ping(ctx)
}
