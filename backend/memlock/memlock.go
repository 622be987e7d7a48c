// Package memlock keeps locks in this process's memory, for unit tests. It
// keeps every guarantee of package dibs, starts no goroutine, and works inside
// [testing/synctest].
//
// Importing it registers the URL mem://, which opens a new, empty store.
package memlock

import (
	"context"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/memstore"
)

func init() { driver.Register(open, "mem") }

// New returns a new, empty store. Clients that are made from the same value
// share its locks, as processes share a server's.
func New() dibs.Backend {
	shared := memstore.New()
	return driver.NewBackend(func(client driver.Listener) (driver.Driver, error) {
		return shared.Attach(client, 0), nil
	})
}

func open(_ context.Context, url string, client driver.Listener, _ driver.OpenOptions) (driver.Driver, error) {
	if url != "mem://" {
		return nil, driver.Invalidf("nothing may follow mem://; to share a store between clients, use memlock.New")
	}
	return memstore.New().Attach(client, 0), nil
}
