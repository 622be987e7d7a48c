package etcdlock_test

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.etcd.io/etcd/client/v3/namespace"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/etcdlock"
)

func newMutex(t *testing.T, raw *clientv3.Client, key string) *concurrency.Mutex {
	t.Helper()
	session, err := concurrency.NewSession(raw)
	must(t, err)
	t.Cleanup(func() { _ = session.Close() })
	return concurrency.NewMutex(session, key)
}

func TestG1_MutexAndDibsExcludeEachOther(t *testing.T) {
	server, raw := setUp(t)
	for path, keyPrefix := range map[string]string{"": "", "/": "", "/a/b": "/a/b/", "/a/b/": "/a/b/"} {
		locks := open(t, "etcd://"+server.Addr+path)
		for _, name := range []string{"job", "50% of 库存"} {
			mutex := newMutex(t, raw, keyPrefix+name)
			for _, mode := range []dibs.Option{dibs.WithExclusive(), dibs.WithShared(), dibs.WithLimit(2)} {
				lease := acquire(t, locks, name, mode)
				wantErr(t, mutex.TryLock(t.Context()), concurrency.ErrLocked)
				must(t, lease.Release(t.Context()))
				must(t, mutex.TryLock(t.Context()))
				wantBusy(t, locks, name, mode)
				must(t, mutex.Unlock(t.Context()))
			}
		}
	}
}

func TestG1_MutexAndDibsLoseNoUpdate(t *testing.T) {
	server, raw := setUp(t)
	const rounds = 15
	var counter atomic.Int64
	increment := func() {
		seen := counter.Load()
		time.Sleep(time.Millisecond)
		counter.Store(seen + 1)
	}
	var workers sync.WaitGroup
	for range 2 {
		locks, mutex := open(t, server.URL()), newMutex(t, raw, under+"n")
		workers.Go(func() {
			for range rounds {
				_ = locks.Do(t.Context(), "n", func(context.Context) error { increment(); return nil })
			}
		})
		workers.Go(func() {
			for i := 0; i < rounds && mutex.Lock(t.Context()) == nil; i++ {
				increment()
				_ = mutex.Unlock(t.Context())
			}
		})
	}
	workers.Wait()
	if counter.Load() != 4*rounds {
		t.Fatalf("the counter is %d, want %d", counter.Load(), 4*rounds)
	}
}

func TestG1_EtcdctlAndDibsShareOneQueue(t *testing.T) {
	server, _ := setUp(t)
	locks := open(t, server.URL())
	ours := acquire(t, locks, "job", dibs.WithTTL(2*time.Second))

	spec := server.Ctl("lock", under+"job")
	ctl := exec.CommandContext(t.Context(), spec.Path, spec.Args...)
	output, err := ctl.StdoutPipe()
	must(t, err)
	must(t, ctl.Start())
	t.Cleanup(func() { _ = ctl.Wait() })
	locked := make(chan bool, 1)
	go func() { locked <- bufio.NewScanner(output).Scan() }() // it prints its key once it holds
	awaitClaims(t, locks, "job", 2)
	must(t, ours.Extend(t.Context()))
	time.Sleep(time.Second) // a renewal rewrites our key, which must not pass for a release
	if len(locked) > 0 {
		t.Fatal("etcdctl did not wait")
	}
	must(t, ours.Release(t.Context()))
	if !receive(t, locked) {
		t.Fatal("etcdctl failed")
	}

	next := enqueue(t, locks, "job")
	status, err := locks.Inspect(t.Context(), "job")
	must(t, err)
	if len(next) > 0 || !status.Holders[0].Foreign || status.Holders[0].Remaining == 0 || !slices.Equal(listed(t, locks), []string{"job"}) {
		t.Fatalf("under etcdctl the status is %+v", status)
	}
	must(t, ctl.Process.Signal(os.Interrupt))
	receive(t, next)
}

func TestANameWithASlashIsApartFromItsParent(t *testing.T) {
	server, raw := setUp(t)
	acquire(t, open(t, server.URL()), "a/b")
	must(t, newMutex(t, raw, under+"a").TryLock(t.Context()))
}

func TestListPagesThroughAnApplicationsKeysAndLeavesThemOut(t *testing.T) {
	server, raw := setUp(t)
	for chunk := range 12 {
		var puts []clientv3.Op
		for i := range 100 {
			puts = append(puts, clientv3.OpPut("config/"+strconv.Itoa(100*chunk+i), ""))
		}
		must(t, errOf(raw.Txn(t.Context()).Then(append(puts, clientv3.OpPut("users/ann", ""), clientv3.OpPut("plain", ""))...).Commit()))
	}
	acquire(t, open(t, server.URL()), "under another prefix")
	locks := open(t, "etcd://"+server.Addr)
	acquire(t, locks, "/a")
	acquire(t, locks, "z")
	if names := listed(t, locks); !slices.Equal(names, []string{"/a", "z"}) {
		t.Fatalf("%q are listed", names)
	}
}

func TestNewHonoursANamespaceAndLeavesTheClientOpen(t *testing.T) {
	server, raw := setUp(t)
	raw.KV, raw.Watcher, raw.Lease = namespace.NewKV(raw.KV, under), namespace.NewWatcher(raw.Watcher, under), namespace.NewLease(raw.Lease, under)
	locks := dibs.New(etcdlock.New(raw))
	holder := acquire(t, open(t, server.URL()), "n")
	next := enqueue(t, locks, "n")
	must(t, holder.Release(t.Context()))
	receive(t, next)
	must(t, locks.Close())
	must(t, errOf(raw.Get(t.Context(), "n")))
}
