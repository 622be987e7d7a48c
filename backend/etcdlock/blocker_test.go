package etcdlock_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs/dibs/backend/etcdlock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/etcdrig"
)

// crowd puts 60 foreign contenders into the queue for "n", and returns their keys.
func crowd(t *testing.T, raw *clientv3.Client) (keys []string) {
	t.Helper()
	for i := range 60 {
		keys = append(keys, fmt.Sprintf("%sn/crowd%02d", under, i))
		must(t, errOf(raw.Put(t.Context(), keys[i], "")))
	}
	return keys
}

func leave(t *testing.T, raw *clientv3.Client, keys []string) {
	t.Helper()
	for _, key := range keys {
		must(t, errOf(raw.Delete(t.Context(), key)))
	}
}

func wantWaiting(t *testing.T, d driver.Driver, req driver.Request) {
	t.Helper()
	if reply, err := d.Acquire(t.Context(), req); reply.Granted || err != nil {
		t.Fatalf("got %+v, %v", reply, err)
	}
}

func metric(t *testing.T, server *etcdrig.Server, name string) float64 {
	t.Helper()
	value, err := server.Metric(name)
	must(t, err)
	return value
}

func TestAWaiterFarBackCostsNoEventsAndNoReadsOfTheQueue(t *testing.T) {
	server, raw := setUp(t)
	d, handOffs := openDriver(t, server.URL())
	ahead, waiter := crowd(t, raw), request("n")
	queueUp(t, d, waiter)
	rig.Eventually(t, "the server has the watch", func() error {
		if metric(t, server, "etcd_debugging_mvcc_watcher_total") == 0 {
			return errors.New("it has none")
		}
		return nil
	})

	const sentBytes = "etcd_network_client_grpc_sent_bytes_total"
	before := metric(t, server, sentBytes)
	waiter.Sent = 7
	wantWaiting(t, d, waiter)
	if sent := metric(t, server, sentBytes) - before; sent > 1000 {
		t.Errorf("a heartbeat was answered with %v bytes", sent)
	}
	leave(t, raw, ahead[:59])
	if len(handOffs) > 0 {
		t.Fatal("a lock that is held was handed off")
	}
	leave(t, raw, ahead[59:])
	if handOff := receive(t, handOffs); handOff.ID != waiter.ID || handOff.Sent != waiter.Sent {
		t.Fatalf("the hand-off is %+v", handOff)
	}
	if events := metric(t, server, "etcd_debugging_mvcc_events_total"); events > 10 {
		t.Errorf("the server sent %v events", events)
	}
}

func TestAWaiterAheadOfABlockerIsSignalled(t *testing.T) {
	server, raw := setUp(t)
	elsewhere, _ := openDriver(t, server.URL())
	d, handOffs := openDriver(t, server.URL())
	holder, first := acquire(t, open(t, server.URL()), "n"), request("n")
	wantWaiting(t, elsewhere, first) // as if d's reply were slow
	crowd(t, raw)
	queueUp(t, d, request("n"))
	wantWaiting(t, d, first)
	must(t, holder.Release(t.Context()))
	if handOff := receive(t, handOffs); handOff.ID != first.ID {
		t.Fatalf("the hand-off is %+v", handOff)
	}
}

func TestAReaderFarBackIsSignalledWithThoseAheadOfIt(t *testing.T) {
	server, _ := setUp(t)
	others, _ := openDriver(t, server.URL())
	d, handOffs := openDriver(t, server.URL())
	writer := acquire(t, open(t, server.URL()), "n")
	reader := func() driver.Request {
		req := request("n")
		req.Mode = driver.Shared
		return req
	}
	for range 40 {
		wantWaiting(t, others, reader())
	}
	must(t, others.Close())
	last := reader()
	queueUp(t, d, last)
	must(t, writer.Release(t.Context()))
	if handOff := receive(t, handOffs); handOff.ID != last.ID {
		t.Fatalf("the hand-off is %+v", handOff)
	}
}

// stalled is a Watcher on a connection that has fallen silent.
type stalled struct{ clientv3.Watcher }

func (stalled) Watch(ctx context.Context, _ string, _ ...clientv3.OpOption) clientv3.WatchChan {
	news := make(chan clientv3.WatchResponse)
	context.AfterFunc(ctx, func() { close(news) })
	return news
}

func TestG2_G8_HeartbeatsAloneServeAWaiterFarBack(t *testing.T) {
	server, raw := setUp(t)
	own := dial(t, direct, server.Addr)
	own.Watcher = stalled{own.Watcher}
	d, err := driver.Attach(etcdlock.New(own, etcdlock.WithPrefix(etcdrig.Prefix)), signals(nil))
	must(t, err)
	defer d.Close()
	ahead, waiter := crowd(t, raw), request("n")
	key := under + "n/dibs1-x-" + waiter.ID
	leaseAfterHeartbeat := func() int64 {
		wantWaiting(t, d, waiter)
		got, err := raw.Get(t.Context(), key)
		must(t, err)
		if len(got.Kvs) == 0 {
			t.Fatal("the waiter has no key")
		}
		return got.Kvs[0].Lease
	}
	first := leaseAfterHeartbeat()
	rig.Eventually(t, "the place has a newer lease", func() error {
		if leaseAfterHeartbeat() == first {
			return errors.New("it has the first")
		}
		return nil
	})
	leave(t, raw, []string{key})
	leaseAfterHeartbeat()
	leave(t, raw, ahead)
	if reply, err := d.Acquire(t.Context(), waiter); !reply.Granted || err != nil {
		t.Fatalf("got %+v, %v", reply, err)
	}
}
