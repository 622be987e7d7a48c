package drivertest

import (
	"context"
	"iter"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/memlock"
	"github.com/dibs/dibs/internal/driver"
)

// faulty is one client's memlock driver, with parts that a fault can replace.
type faulty struct {
	driver.Driver
	driver.Listener
	*common
	parts
}

type parts struct {
	acquire  func(context.Context, driver.Request) (driver.Reply, error)
	renew    func(context.Context, []driver.Request) []driver.Renewal
	release  func(context.Context, driver.Request) (bool, error)
	record   func(context.Context, driver.Request, []byte, time.Duration) (bool, error)
	recall   func(context.Context, string) (driver.Record, error)
	forget   func(context.Context, string) (bool, error)
	transfer func(context.Context, driver.Transfer) (driver.Reply, error)
	inspect  func(context.Context, string) (driver.Status, error)
	list     func(context.Context, string) iter.Seq2[driver.Status, error]
	breakID  func(context.Context, string, string) (bool, error)
	ping     func(context.Context) error
	diagnose func(context.Context) []driver.Finding
	close    func() error
	granted  func(driver.HandOff)
}

// common is what the faulty drivers of one store share.
type common struct {
	seen    idSet    // for the fault's own use
	notes   sync.Map // likewise
	residue idSet    // the store's residue
}

func partsOf(d driver.Driver, l driver.Listener) parts {
	return parts{
		d.Acquire, d.Renew, d.Release, d.Record, d.Recall, d.Forget, d.Transfer,
		d.Inspect, d.List, d.Break, d.Ping, d.Diagnose, d.Close, l.Granted,
	}
}

// harnessWith returns memlock with a fault in each of its drivers. A wired one
// is reached through sockets.
func harnessWith(inject func(*faulty), wired bool) Harness {
	return Harness{Networked: wired, NewStore: func(t *testing.T) Store {
		memory, shared := memlock.New(), &common{}
		var server *wireServer
		if wired {
			server = startWireServer(t)
		}
		return Store{
			Residue: func(*testing.T) []string { return shared.residue.list() },
			Backend: func(_ *testing.T, route Route) dibs.Backend {
				return driver.NewBackend(func(client driver.Listener) (_ driver.Driver, err error) {
					f := &faulty{Listener: client, common: shared}
					f.Driver, err = driver.Attach(memory, f)
					if wired {
						f.Driver = &wire{Driver: f.Driver, server: server, addr: route(server.addr), timeout: driver.CallTimeout}
					}
					f.parts = partsOf(f.Driver, client)
					inject(f)
					return f, err
				})
			},
		}
	}}
}

func (f *faulty) Acquire(ctx context.Context, req driver.Request) (driver.Reply, error) {
	return f.acquire(ctx, req)
}

func (f *faulty) Renew(ctx context.Context, reqs []driver.Request) []driver.Renewal {
	return f.renew(ctx, reqs)
}

func (f *faulty) Release(ctx context.Context, req driver.Request) (bool, error) {
	return f.release(ctx, req)
}

func (f *faulty) Record(ctx context.Context, req driver.Request, value []byte, keep time.Duration) (bool, error) {
	return f.record(ctx, req, value, keep)
}

func (f *faulty) Recall(ctx context.Context, name string) (driver.Record, error) {
	return f.recall(ctx, name)
}

func (f *faulty) Forget(ctx context.Context, name string) (bool, error) { return f.forget(ctx, name) }

func (f *faulty) Transfer(ctx context.Context, t driver.Transfer) (driver.Reply, error) {
	return f.transfer(ctx, t)
}

func (f *faulty) Inspect(ctx context.Context, name string) (driver.Status, error) {
	return f.inspect(ctx, name)
}

func (f *faulty) List(ctx context.Context, prefix string) iter.Seq2[driver.Status, error] {
	return f.list(ctx, prefix)
}

func (f *faulty) Break(ctx context.Context, name, id string) (bool, error) {
	return f.breakID(ctx, name, id)
}

func (f *faulty) Ping(ctx context.Context) error                { return f.ping(ctx) }
func (f *faulty) Diagnose(ctx context.Context) []driver.Finding { return f.diagnose(ctx) }
func (f *faulty) Close() error                                  { return f.close() }
func (f *faulty) Granted(handOff driver.HandOff)                { f.granted(handOff) }

// The following helpers are for writing faults.

// editAcquire changes each request on its way to the store.
func (f *faulty) editAcquire(edit func(*driver.Request)) {
	f.acquire = func(ctx context.Context, req driver.Request) (driver.Reply, error) {
		edit(&req)
		return f.Driver.Acquire(ctx, req)
	}
}

// editReply changes each reply on its way back.
func (f *faulty) editReply(edit func(driver.Request, *driver.Reply)) {
	f.acquire = func(ctx context.Context, req driver.Request) (driver.Reply, error) {
		reply, err := f.Driver.Acquire(ctx, req)
		edit(req, &reply)
		return reply, err
	}
}

func (f *faulty) editRelease(edit func(*driver.Request)) {
	f.release = func(ctx context.Context, req driver.Request) (bool, error) {
		edit(&req)
		return f.Driver.Release(ctx, req)
	}
}

// skipRelease has some releases succeed without doing anything.
func (f *faulty) skipRelease(skip func(driver.Request) bool) {
	f.release = func(ctx context.Context, req driver.Request) (bool, error) {
		if skip(req) {
			return false, nil
		}
		return f.Driver.Release(ctx, req)
	}
}

// editRenewal changes each claim's result.
func (f *faulty) editRenewal(edit func(driver.Request, *driver.Renewal)) {
	f.renew = func(ctx context.Context, reqs []driver.Request) []driver.Renewal {
		renewals := f.Driver.Renew(ctx, reqs)
		for i, req := range reqs {
			edit(req, &renewals[i])
		}
		return renewals
	}
}

// editList replaces each listed status by any number of them.
func (f *faulty) editList(edit func(driver.Status) []driver.Status) {
	f.list = func(ctx context.Context, prefix string) iter.Seq2[driver.Status, error] {
		return func(yield func(driver.Status, error) bool) {
			for listed, err := range f.Driver.List(ctx, prefix) {
				for _, status := range edit(listed) {
					if !yield(status, err) {
						return
					}
				}
			}
		}
	}
}

var background = context.Background()

func (f *faulty) look(name string) driver.Status {
	status, _ := f.Driver.Inspect(background, name)
	return status
}

// find returns a claim's entry, if it is among entries.
func find(entries []driver.Entry, id string) (driver.Entry, bool) {
	for _, entry := range entries {
		if entry.ID == id {
			return entry, true
		}
	}
	return driver.Entry{}, false
}

func (s *idSet) has(id string) bool { return slices.Contains(s.list(), id) }

func (f *faulty) holds(req driver.Request) bool {
	_, found := find(f.look(req.Name).Holders, req.ID)
	return found
}

func (f *faulty) waits(req driver.Request) bool {
	_, found := find(f.look(req.Name).Waiters, req.ID)
	return found
}

// setTTL gives a holder another deadline, and hands nothing on.
func (f *faulty) setTTL(name, id string, ttl time.Duration) (held bool) {
	return f.Driver.Renew(background, []driver.Request{{Name: name, ID: id, TTL: ttl}})[0].Held
}
