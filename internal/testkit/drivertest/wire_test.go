package drivertest

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// wireServer puts memlock behind a socket, for the faults that take a network to
// show. A request is the number of a function, which runs when that arrives.
type wireServer struct {
	addr     string
	count    atomic.Int64
	requests sync.Map // of number to func()
}

func startWireServer(t *testing.T) *wireServer {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	s := &wireServer{addr: listener.Addr().String()}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go s.serve(conn)
		}
	}()
	return s
}

func (s *wireServer) serve(conn net.Conn) {
	defer conn.Close()
	var number int64
	var label string
	if _, err := fmt.Fscanf(conn, "%d %q\n", &number, &label); err == nil {
		work, _ := s.requests.LoadAndDelete(number)
		work.(func())()
		_, _ = conn.Write([]byte{0})
	}
}

// wire is a driver that makes each call on a connection of its own.
type wire struct {
	driver.Driver
	server  *wireServer
	addr    string
	timeout time.Duration
}

// send has the server run work. The label goes along for proxies to see.
func send[T any](ctx context.Context, w *wire, label string, work func() (T, error)) (none T, _ error) {
	conn, err := net.Dial("tcp", w.addr)
	if err != nil {
		return none, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, w.timeout)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.Close() })

	var result T
	done, number := make(chan error, 1), w.server.count.Add(1)
	w.server.requests.Store(number, func() {
		var err error
		result, err = work()
		done <- err
	})
	_, _ = fmt.Fprintf(conn, "%d %q\n", number, label) // the read fails as well
	if _, err := io.ReadFull(conn, make([]byte, 1)); err != nil {
		return none, cmp.Or(ctx.Err(), err)
	}
	err = <-done
	return result, err
}

// touch is a round trip, for calls whose late arrival does not matter.
func (w *wire) touch(ctx context.Context) error {
	return errOf(send(ctx, w, "", func() (bool, error) { return true, nil }))
}

func (w *wire) Acquire(ctx context.Context, req driver.Request) (driver.Reply, error) {
	if ctx.Err() != nil {
		return driver.Reply{}, driver.ErrNotSent
	}
	return w.acquireUntil(background, req)
}

// acquireUntil stops waiting for its reply when ctx ends.
func (w *wire) acquireUntil(ctx context.Context, req driver.Request) (driver.Reply, error) {
	return send(ctx, w, req.Owner.Label, func() (driver.Reply, error) { return w.Driver.Acquire(background, req) })
}

func (w *wire) Renew(ctx context.Context, reqs []driver.Request) []driver.Renewal {
	renewals, err := send(ctx, w, "", func() ([]driver.Renewal, error) { return w.Driver.Renew(ctx, reqs), nil })
	for len(renewals) < len(reqs) {
		renewals = append(renewals, driver.Renewal{Err: err})
	}
	return renewals
}

func (w *wire) Release(ctx context.Context, req driver.Request) (bool, error) {
	return send(ctx, w, "", func() (bool, error) { return w.Driver.Release(ctx, req) })
}

func (w *wire) Record(ctx context.Context, req driver.Request, value []byte, keep time.Duration) (bool, error) {
	return send(ctx, w, "", func() (bool, error) { return w.Driver.Record(ctx, req, value, keep) })
}

func (w *wire) Recall(ctx context.Context, name string) (driver.Record, error) {
	return send(ctx, w, "", func() (driver.Record, error) { return w.Driver.Recall(ctx, name) })
}

func (w *wire) Forget(ctx context.Context, name string) (bool, error) {
	return send(ctx, w, "", func() (bool, error) { return w.Driver.Forget(ctx, name) })
}

func (w *wire) Transfer(ctx context.Context, t driver.Transfer) (driver.Reply, error) {
	return send(background, w, "", func() (driver.Reply, error) { return w.Driver.Transfer(ctx, t) })
}

func (w *wire) Inspect(ctx context.Context, name string) (driver.Status, error) {
	return send(ctx, w, "", func() (driver.Status, error) { return w.Driver.Inspect(ctx, name) })
}

func (w *wire) Break(ctx context.Context, name, id string) (bool, error) {
	return send(ctx, w, "", func() (bool, error) { return w.Driver.Break(ctx, name, id) })
}

func (w *wire) Ping(ctx context.Context) error { return w.touch(ctx) }

func (w *wire) List(ctx context.Context, prefix string) iter.Seq2[driver.Status, error] {
	if err := w.touch(ctx); err != nil {
		return func(yield func(driver.Status, error) bool) { yield(driver.Status{}, err) }
	}
	return w.Driver.List(ctx, prefix)
}
