package zklock_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/zklock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/zkrig"
)

// common is the server of the tests that neither configure nor harm theirs.
var common struct {
	sync.Mutex
	server   *zkrig.Server
	cleanups []func()
}

type outlasting struct{ *testing.T }

func (outlasting) Cleanup(f func()) { common.cleanups = append(common.cleanups, f) }

func TestMain(m *testing.M) {
	m.Run()
	for _, cleanup := range slices.Backward(common.cleanups) {
		cleanup()
	}
}

// setUp makes the test parallel, and gives it a root on the common server.
func setUp(t *testing.T) (addr, root string) {
	t.Parallel()
	return commonServer(t), newRoot()
}

func commonServer(t *testing.T) (addr string) {
	common.Lock()
	defer common.Unlock()
	if common.server == nil {
		common.server = zkrig.Start(outlasting{t})
	}
	return common.server.Addr
}

var roots atomic.Int64

func newRoot() string { return fmt.Sprintf("/test%d/locks", roots.Add(1)) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("unexpected error: %v", err)
	}
}

func wantErr(t *testing.T, err, target error, mentions ...string) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got error %v, want %v", err, target)
	}
	for _, text := range mentions {
		if !strings.Contains(err.Error(), text) {
			t.Fatalf("the error does not mention %q: %v", text, err)
		}
	}
}

func until(t *testing.T, what string, condition func() bool) {
	t.Helper()
	rig.Eventually(t, what, func() error {
		if !condition() {
			return errors.New("it did not happen")
		}
		return nil
	})
}

func receive[T any](t *testing.T, ch <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-ch:
	case <-time.After(rig.Timeout):
		t.Fatalf("nothing happened within %v", rig.Timeout)
	}
	return value
}

func nothing(context.Context) error { return nil }

// via sends each connection to where route says.
func via(route func(addr string) string) zklock.Option {
	return zklock.WithDialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, route(addr))
	})
}

func connect(t *testing.T, backend dibs.Backend, opts ...dibs.ClientOption) *dibs.Client {
	c := dibs.New(backend, opts...)
	t.Cleanup(func() { must(t, c.Close()) })
	return c
}

func client(t *testing.T, addr, root string, opts ...dibs.ClientOption) *dibs.Client {
	return connect(t, zklock.New([]string{addr}, root), opts...)
}

type outcome struct {
	lease *dibs.Lease
	err   error
}

// start acquires in the background. The lease is released when the test ends.
func start(t *testing.T, c *dibs.Client, name string, opts ...dibs.Option) <-chan outcome {
	result, ended := make(chan outcome, 1), make(chan *dibs.Lease, 1)
	go func() {
		lease, err := c.Acquire(t.Context(), name, opts...)
		ended <- lease
		result <- outcome{lease, err}
	}()
	t.Cleanup(func() {
		if lease := <-ended; lease != nil {
			_ = lease.Release(context.Background())
		}
	})
	return result
}

func granted(t *testing.T, pending <-chan outcome) *dibs.Lease {
	t.Helper()
	got := receive(t, pending)
	must(t, got.err)
	return got.lease
}

func acquire(t *testing.T, c *dibs.Client, name string, opts ...dibs.Option) *dibs.Lease {
	t.Helper()
	return granted(t, start(t, c, name, opts...))
}

// enqueue starts to acquire, and returns once the claim is in the queue.
func enqueue(t *testing.T, c *dibs.Client, name string, opts ...dibs.Option) <-chan outcome {
	t.Helper()
	before := len(inspect(t, c, name).Waiters)
	pending := start(t, c, name, opts...)
	until(t, "the waiter is in the queue", func() bool { return len(inspect(t, c, name).Waiters) > before })
	return pending
}

func inspect(t *testing.T, c *dibs.Client, name string) dibs.Status {
	t.Helper()
	status, err := c.Inspect(t.Context(), name)
	must(t, err)
	return status
}

func wantBusy(t *testing.T, c *dibs.Client, name string, opts ...dibs.Option) {
	t.Helper()
	wantErr(t, c.Do(t.Context(), name, nothing, append(opts, dibs.WithWait(0))...), dibs.ErrBusy)
}

// wantSuccession waits for a rival's grant, and checks that the old holder heard first (G6).
func wantSuccession(t *testing.T, old *dibs.Lease, rival <-chan outcome) {
	t.Helper()
	next := granted(t, rival)
	if left := time.Until(old.ValidUntil()); left > 0 {
		t.Fatalf("granted again while the old lease is valid for %v", left)
	}
	receive(t, old.Context().Done())
	wantErr(t, context.Cause(old.Context()), dibs.ErrLost)
	if next.Token() <= old.Token() {
		t.Fatalf("token %d came after %d", next.Token(), old.Token())
	}
}

// awaitRenewal returns once a renewal that began after this call has been confirmed.
func awaitRenewal(t *testing.T, lease *dibs.Lease) {
	t.Helper()
	for range 2 {
		before := lease.ValidUntil()
		until(t, "the lease is renewed", func() bool {
			must(t, context.Cause(lease.Context()))
			return lease.ValidUntil().After(before)
		})
	}
}

// raw is a plain ZooKeeper client, to look and meddle with.
type raw struct {
	*zk.Conn
	t *testing.T
}

type quiet struct{}

func (quiet) Printf(string, ...any) {}

var openACL = zk.WorldACL(zk.PermAll)

func dialRaw(t *testing.T, addr string) raw {
	conn, _, err := zk.Connect([]string{addr}, time.Minute, zk.WithLogger(quiet{}))
	must(t, err)
	t.Cleanup(conn.Close)
	return raw{conn, t}
}

func (r raw) children(path string) []string {
	r.t.Helper()
	_, err := r.Sync(path)
	must(r.t, err)
	children, _, err := r.Children(path)
	if !errors.Is(err, zk.ErrNoNode) {
		must(r.t, err)
	}
	return children
}

// put makes a node and the ancestors that it lacks.
func (r raw) put(path string, data []byte, flags int32) string {
	r.t.Helper()
	for i := 1; i < len(path); i++ {
		if path[i] == '/' {
			if _, err := r.Create(path[:i], nil, 0, openACL); !errors.Is(err, zk.ErrNodeExists) {
				must(r.t, err)
			}
		}
	}
	made, err := r.Create(path, data, flags, openACL)
	must(r.t, err)
	return made
}

// bare is a driver without a client, so that nothing renews, retries or polls.
type bare struct {
	driver.Driver
	driver.NopListener
	t     *testing.T
	mu    sync.Mutex
	woken []string
}

func attach(t *testing.T, backend dibs.Backend) *bare {
	b := &bare{t: t}
	var err error
	b.Driver, err = driver.Attach(backend, b)
	must(t, err)
	t.Cleanup(func() { must(t, b.Close()) })
	return b
}

func (b *bare) WakeAll() { b.Wake("all") }

func (b *bare) Wake(id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.woken = append(b.woken, id)
}

func request(name string, mode driver.Mode, limit int) driver.Request {
	return driver.Request{Name: name, ID: driver.NewID(driver.NewClientID()), Mode: mode, Limit: limit, TTL: time.Minute, Wait: true, Renewed: true}
}

func (b *bare) ask(req driver.Request, want bool) driver.Reply {
	b.t.Helper()
	var reply driver.Reply
	rig.Eventually(b.t, "the server answers", func() (err error) { // a JVM that has just started can be slow
		reply, err = b.Acquire(b.t.Context(), req)
		return err
	})
	if reply.Granted != want {
		b.t.Fatalf("granted: %v, want %v", reply.Granted, want)
	}
	return reply
}

func (b *bare) release(req driver.Request) {
	b.t.Helper()
	missing, err := b.Release(b.t.Context(), req)
	must(b.t, err)
	if missing {
		b.t.Fatal("the claim is reported missing")
	}
}
