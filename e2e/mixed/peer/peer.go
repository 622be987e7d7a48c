// Package peer lets a test drive dibs clients by remote calls. This file is
// compiled into every release, so it uses only what the first one exports.
package peer

import (
	"context"
	"errors"
	"io"
	"net/rpc"
	"sync"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/dibs/dibs"
	_ "github.com/dibs/dibs/backend/mysqllock"
	_ "github.com/dibs/dibs/backend/pglock"
	_ "github.com/dibs/dibs/backend/redislock"
	_ "github.com/dibs/dibs/backend/redlock"
	_ "github.com/dibs/dibs/backend/sqlitelock"
	_ "github.com/dibs/dibs/backend/zklock"
)

// What a caller gets for dibs.ErrBusy and dibs.ErrLost. Only an error's text crosses the wire.
const (
	ErrBusy rpc.ServerError = "busy"
	ErrLost rpc.ServerError = "lost"
)

// Streams joins two pipes into a connection.
type Streams struct {
	io.ReadCloser
	io.Writer
}

// Serve answers calls to the methods of Peer until conn ends.
func Serve(conn io.ReadWriteCloser) {
	logging.Disable() // of go-redis
	server := rpc.NewServer()
	if err := server.Register(&Peer{}); err != nil {
		panic(err)
	}
	server.ServeConn(conn)
}

// Peer is the clients and leases of one process.
type Peer struct {
	clients table[*dibs.Client]
	leases  table[*dibs.Lease]
}

// Args is the arguments of every method. Each reads those that it needs.
type Args struct {
	URL    string
	Client int
	Lease  int

	Name   string // or a key, or a prefix
	Wait   time.Duration
	Shared bool
	Limit  int
	Label  string

	HolderID string
	Value    []byte
	Work     time.Duration // how long the function of Once or OncePer takes
	Fail     bool          // that of OncePer

	Ticket string
	Hold   time.Duration
}

// Result is the results of every method.
type Result struct {
	Client int
	Lease  int
	Token  int64

	Statuses []dibs.Status
	Broken   bool
	Once     dibs.Result

	Ticket string
	Ran    bool
	Found  bool
}

var ctx = context.Background()

// Open makes a client. Its TTL is long, so that a slow machine loses no lease.
func (p *Peer) Open(args Args, result *Result) error {
	client, err := dibs.Open(ctx, args.URL, dibs.WithTTL(30*time.Second))
	if err == nil {
		result.Client = p.clients.add(client)
	}
	return err
}

// Close closes a client.
func (p *Peer) Close(args Args, _ *Result) error { return p.clients.at(args.Client).Close() }

// Acquire takes a lock.
func (p *Peer) Acquire(args Args, result *Result) error {
	opts := []dibs.Option{dibs.WithWait(args.Wait), dibs.WithLabel(args.Label)}
	if args.Shared {
		opts = append(opts, dibs.WithShared())
	}
	if args.Limit > 0 {
		opts = append(opts, dibs.WithLimit(args.Limit))
	}
	lease, err := p.clients.at(args.Client).Acquire(ctx, args.Name, opts...)
	if err == nil {
		result.Lease, result.Token = p.leases.add(lease), lease.Token()
	}
	return named(err)
}

// Extend renews a lease.
func (p *Peer) Extend(args Args, _ *Result) error { return named(p.leases.at(args.Lease).Extend(ctx)) }

// Release ends a lease.
func (p *Peer) Release(args Args, _ *Result) error {
	return named(p.leases.at(args.Lease).Release(ctx))
}

// Inspect gives one status.
func (p *Peer) Inspect(args Args, result *Result) error {
	status, err := p.clients.at(args.Client).Inspect(ctx, args.Name)
	result.Statuses = []dibs.Status{status}
	return err
}

// List gives the status of each name with a prefix.
func (p *Peer) List(args Args, result *Result) error {
	for status, err := range p.clients.at(args.Client).List(ctx, args.Name) {
		if err != nil {
			return err
		}
		result.Statuses = append(result.Statuses, status)
	}
	return nil
}

// Break removes a holder.
func (p *Peer) Break(args Args, result *Result) (err error) {
	result.Broken, err = p.clients.at(args.Client).Break(ctx, args.Name, args.HolderID)
	return err
}

// Once offers a value for a key.
func (p *Peer) Once(args Args, result *Result) (err error) {
	result.Once, err = p.clients.at(args.Client).Once(ctx, args.Name, time.Hour, func(context.Context) ([]byte, error) {
		time.Sleep(args.Work)
		return args.Value, nil
	}, dibs.WithWait(args.Wait))
	return named(err)
}

func named(err error) error {
	switch {
	case errors.Is(err, dibs.ErrLost):
		return ErrLost
	case errors.Is(err, dibs.ErrBusy):
		return ErrBusy
	}
	return err
}

// table gives numbers to what cannot cross the wire.
type table[T any] struct {
	mu    sync.Mutex
	items []T
}

func (t *table[T]) add(item T) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.items = append(t.items, item)
	return len(t.items) - 1
}

func (t *table[T]) at(i int) T {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.items[i]
}
