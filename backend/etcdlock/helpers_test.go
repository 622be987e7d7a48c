package etcdlock_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/drivertest"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/etcdrig"
)

// setUp makes the test parallel, and gives it a server and a client of etcd's own.
func setUp(t *testing.T, flags ...string) (*etcdrig.Server, *clientv3.Client) {
	t.Parallel()
	server := etcdrig.Start(t, flags...)
	return server, dial(t, direct, server.Addr)
}

func newPrefix() string { return "/" + rand.Text()[:8] }

func direct(addr string) string { return addr }

func dial(t *testing.T, route drivertest.Route, addrs ...string) *clientv3.Client {
	t.Helper()
	client, err := clientv3.New(clientv3.Config{
		Endpoints: addrs, Logger: zap.NewNop(),
		DialOptions: []grpc.DialOption{grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", route(addr))
		})},
	})
	must(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func open(t *testing.T, url string, opts ...dibs.ClientOption) *dibs.Client {
	t.Helper()
	locks, err := dibs.Open(t.Context(), url, opts...)
	must(t, err)
	t.Cleanup(func() { _ = locks.Close() })
	return locks
}

// signals is a driver.Listener that keeps hand-offs.
type signals chan driver.HandOff

func (signals) ID() string                       { return "0123456789abcdef" }
func (s signals) Granted(handOff driver.HandOff) { s <- handOff }
func (signals) Wake(string)                      {}
func (signals) WakeAll()                         {}
func (signals) Dropped(string)                   {}
func (signals) Recovering(time.Duration)         {}
func (signals) Disconnected()                    {}

// openDriver gives a driver without a client, so nothing is repeated or renewed.
func openDriver(t *testing.T, url string) (driver.Driver, signals) {
	t.Helper()
	handOffs := make(signals, 16)
	d, err := driver.Open(t.Context(), url, handOffs, driver.OpenOptions{})
	must(t, err)
	t.Cleanup(func() { _ = d.Close() })
	return d, handOffs
}

func request(name string) driver.Request {
	return driver.Request{Name: name, ID: driver.NewID(signals(nil).ID()), Mode: driver.Exclusive, TTL: 15 * time.Second, Wait: true, Renewed: true}
}

func wantRenewed(t *testing.T, d driver.Driver, reqs ...driver.Request) {
	t.Helper()
	for _, renewal := range d.Renew(t.Context(), reqs) {
		if !renewal.Held {
			t.Fatalf("the renewal gives %+v", renewal)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func errOf[T any](_ T, err error) error { return err }

// wantErr checks the kind of an error, and that it says each of words.
func wantErr(t *testing.T, err, kind error, words ...string) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got %v, want %v", err, kind)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("the error does not say %q: %v", word, err)
		}
	}
}

func acquire(t *testing.T, locks *dibs.Client, name string, opts ...dibs.Option) *dibs.Lease {
	t.Helper()
	lease, err := locks.Acquire(t.Context(), name, opts...)
	must(t, err)
	t.Cleanup(func() { _ = lease.Release(context.Background()) })
	return lease
}

func wantBusy(t *testing.T, locks *dibs.Client, name string, opts ...dibs.Option) {
	t.Helper()
	wantErr(t, errOf(locks.TryAcquire(t.Context(), name, opts...)), dibs.ErrBusy)
}

// enqueue starts a Do and waits until it has a place. The channel gets its token.
func enqueue(t *testing.T, locks *dibs.Client, name string) <-chan int64 {
	t.Helper()
	tokens := make(chan int64, 1)
	go func() {
		_ = locks.Do(t.Context(), name, func(ctx context.Context) error {
			tokens <- dibs.FromContext(ctx, name).Token()
			return nil
		})
	}()
	awaitClaims(t, locks, name, 2)
	return tokens
}

func awaitClaims(t *testing.T, locks *dibs.Client, name string, want int) {
	t.Helper()
	rig.Eventually(t, "the queue has its length", func() error {
		status, err := locks.Inspect(t.Context(), name)
		if err == nil && len(status.Holders)+len(status.Waiters) != want {
			return fmt.Errorf("it is %+v", status)
		}
		return err
	})
}

func receive[T any](t *testing.T, ch <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-ch:
	case <-time.After(rig.Timeout):
		t.Fatal("nothing happened")
	}
	return value
}

func listed(t *testing.T, locks *dibs.Client) (names []string) {
	t.Helper()
	for status, err := range locks.List(t.Context(), "") {
		must(t, err)
		names = append(names, status.Name)
	}
	return names
}

func nothing(context.Context) error { return nil }
