package zklock_test

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dibs/dibs/backend/zklock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// holdMany takes n locks at once.
func (b *bare) holdMany(n int) []driver.Request {
	reqs := make([]driver.Request, n)
	for i := range reqs {
		reqs[i] = request(strconv.Itoa(i), driver.Exclusive, 0)
	}
	together(b.t, n, func(i int) error { return second(b.Acquire(b.t.Context(), reqs[i])) })
	return reqs
}

// together makes n calls at once, and repeats those that fail, as a client does.
func together(t *testing.T, n int, call func(i int) error) {
	t.Helper()
	failures, end := make([]error, n), time.Now().Add(rig.Timeout)
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() {
			for failures[i] = call(i); failures[i] != nil && time.Now().Before(end); {
				failures[i] = call(i)
			}
		})
	}
	calls.Wait()
	must(t, cmp.Or(failures...))
}

func TestG10_OneLocksTroubleCostsNoOtherItsRenewal(t *testing.T) {
	addr, root := setUp(t)
	b, meddler := attach(t, zklock.New([]string{addr}, root)), dialRaw(t, addr)
	reqs := b.holdMany(20)
	nodeOf := func(i int) string {
		lock := root + "/" + reqs[i].Name
		return lock + "/" + meddler.children(lock)[0]
	}
	const unreadable, deleted = 3, 7
	must(t, second(meddler.SetACL(nodeOf(unreadable), zk.DigestACL(zk.PermAll, "another", "user"), -1)))
	must(t, meddler.Delete(nodeOf(deleted), -1))
	for i, r := range b.Renew(t.Context(), reqs) {
		if r.Err != nil || r.Held == (i == deleted) {
			t.Errorf("claim %d renews as %+v", i, r)
		}
	}
}

// A renewal waits for all that its session sent before it, so that is what counts.
func TestG10_AFloodPutsLittleAheadOfARenewal(t *testing.T) {
	addr, root := setUp(t)
	wire := &backlog{}
	b := attach(t, zklock.New([]string{addr}, root, wire.option()))
	reqs := b.holdMany(600)
	together(t, len(reqs), func(i int) error { return second(b.Recall(t.Context(), reqs[i].Name)) })
	together(t, len(reqs), func(i int) error { return second(b.Inspect(t.Context(), reqs[i].Name)) })
	if requests, _ := wire.most(); requests > 300 {
		t.Fatalf("%d requests were unanswered at once", requests)
	}
}

func TestG10_LargeResultsPutLittleAheadOfARenewal(t *testing.T) {
	addr, root := setUp(t)
	wire := &backlog{}
	b := attach(t, zklock.New([]string{addr}, root, wire.option()))
	reqs, value := b.holdMany(4), make([]byte, driver.MaxRecord)
	together(t, len(reqs), func(i int) error { return second(b.Record(t.Context(), reqs[i], value, time.Minute)) })
	together(t, len(reqs), func(i int) error {
		got, err := b.Recall(t.Context(), reqs[i].Name)
		if err == nil && len(got.Value) != len(value) {
			t.Errorf("%d bytes were recalled", len(got.Value))
		}
		return err
	})
	if _, bytes := wire.most(); bytes > 1<<20 {
		t.Fatalf("%d bytes were on their way at once", bytes)
	}
}

// This test is not parallel, as it counts the process's goroutines.
func TestAnOutageTakesFewGoroutinesAndLeavesNoNode(t *testing.T) {
	addr, root := commonServer(t), newRoot()
	proxy, observer, network := rig.NewProxy(t, addr), dialRaw(t, addr), &flaky{}
	b := attach(t, zklock.New([]string{proxy.Addr}, root, zklock.WithDialer(network.dial)))
	reqs := b.holdMany(300)
	before := runtime.NumGoroutine()
	network.down.Store(true)
	proxy.DropConnections()
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	for _, req := range reqs {
		wantErr(t, second(b.Release(gone, req)), context.Canceled)
	}
	rig.Eventually(t, "the removals share goroutines", func() error {
		if more := runtime.NumGoroutine() - before; more > 100 {
			return fmt.Errorf("there are %d more", more)
		}
		return nil
	})
	network.down.Store(false)
	until(t, "the locks are gone", func() bool { return len(observer.children(root)) == 0 })
}
