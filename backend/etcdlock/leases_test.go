package etcdlock_test

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig/etcdrig"
)

// leastPrivileged turns authentication on, and returns the URL of a user who has only the prefix.
func leastPrivileged(server *etcdrig.Server) string {
	server.AddUser("app", secret, "readwrite", under)
	server.EnableAuth("root")
	return "etcd://app:" + secret + "@" + server.Addr + etcdrig.Prefix
}

// inParallel calls work for each number below n, up to 256 at a time.
func inParallel(n int, work func(i int) error) error {
	var workers errgroup.Group
	workers.SetLimit(256)
	for i := range n {
		workers.Go(func() error { return work(i) })
	}
	return workers.Wait()
}

// For a user other than root, a current etcd checks every key of a lease at each put.
func TestG10_NoLeaseCarriesManyKeys(t *testing.T) {
	t.Parallel()
	server := etcdrig.Start(t)
	d, _ := openDriver(t, leastPrivileged(server))
	root, err := clientv3.New(clientv3.Config{Endpoints: []string{server.Addr}, Username: "root", Password: "root"})
	must(t, err)
	defer root.Close()
	wantFewKeys := func(after string) {
		t.Helper()
		got, err := root.Get(t.Context(), under, clientv3.WithPrefix())
		must(t, err)
		byLease := map[int64]int{}
		for _, kv := range got.Kvs {
			byLease[kv.Lease]++
		}
		if most := slices.Max(slices.Collect(maps.Values(byLease))); most > 64 {
			t.Errorf("after %s one lease has %d keys", after, most)
		}
	}

	reqs := make([]driver.Request, 200)
	must(t, inParallel(len(reqs), func(i int) error {
		reqs[i] = request(strconv.Itoa(i))
		reqs[i].TTL = time.Hour
		return errOf(d.Acquire(t.Context(), reqs[i]))
	}))
	wantFewKeys("the grants")
	wantRenewed(t, d, reqs...)
	wantFewKeys("the renewals")
	must(t, inParallel(len(reqs), func(i int) error { return errOf(d.Record(t.Context(), reqs[i], []byte("v"), 24*time.Hour)) }))
	wantFewKeys("the records")
	must(t, inParallel(len(reqs), func(i int) error {
		reqs[i].InDoubt = true
		return errOf(d.Release(t.Context(), reqs[i]))
	}))
	wantFewKeys("the tombstones")
}

func TestLocksThatComeAndGoShareALease(t *testing.T) {
	server, _ := setUp(t)
	locks, began := open(t, server.URL()), time.Now()
	for i := range 300 {
		must(t, locks.Do(t.Context(), strconv.Itoa(i), nothing))
	}
	if granted := metric(t, server, "etcd_debugging_lease_granted_total"); granted > 1+2*time.Since(began).Seconds() {
		t.Fatalf("%v leases were granted in %v", granted, time.Since(began))
	}
}

// BenchmarkHolding6000Locks takes them, and holds them for two TTLs.
func BenchmarkHolding6000Locks(b *testing.B) {
	server := etcdrig.Start(b)
	url := leastPrivileged(server)
	b.Run("least privileged", func(b *testing.B) { hold6000(b, server, url) })
	b.Run("root", func(b *testing.B) { hold6000(b, server, "etcd://root:root@"+server.Addr+etcdrig.Prefix) })
}

func hold6000(b *testing.B, server *etcdrig.Server, url string) {
	leases := make([]*dibs.Lease, 6000)
	for b.Loop() {
		locks, err := dibs.Open(b.Context(), url)
		if err != nil {
			b.Fatal(err)
		}
		began := time.Now()
		_ = inParallel(len(leases), func(i int) (err error) {
			leases[i], err = locks.Acquire(b.Context(), strconv.Itoa(i))
			return err
		})
		b.ReportMetric(time.Since(began).Seconds(), "s-to-take")
		time.Sleep(15 * time.Second)
		before, _ := server.Metric("etcd_debugging_mvcc_current_revision")
		time.Sleep(15 * time.Second)
		after, _ := server.Metric("etcd_debugging_mvcc_current_revision")
		b.ReportMetric(after-before, "idle-revisions")
		held := slices.DeleteFunc(slices.Clone(leases), func(l *dibs.Lease) bool { return l == nil || l.Context().Err() != nil })
		b.ReportMetric(float64(len(leases)-len(held)), "lost")
		_ = inParallel(len(held), func(i int) error { return held[i].Release(context.Background()) })
		_ = locks.Close()
	}
}
