package etcdlock_test

import (
	"context"
	"errors"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/etcdrig"
)

const month = 30 * 24 * time.Hour

var modes = map[string]dibs.Option{"exclusive": dibs.WithExclusive(), "shared": dibs.WithShared(), "permit": dibs.WithLimit(1)}

func detach(t *testing.T, lease *dibs.Lease, hold time.Duration) dibs.Ticket {
	t.Helper()
	ticket, err := lease.Detach(t.Context(), hold)
	must(t, err)
	return ticket
}

func resume(t *testing.T, locks *dibs.Client, ticket dibs.Ticket) *dibs.Lease {
	t.Helper()
	lease, err := locks.Resume(t.Context(), ticket)
	must(t, err)
	t.Cleanup(func() { _ = lease.Release(context.Background()) })
	return lease
}

func holderOf(t *testing.T, locks *dibs.Client, name string) dibs.Claim {
	t.Helper()
	status, err := locks.Inspect(t.Context(), name)
	if err != nil || len(status.Holders) != 1 {
		t.Fatalf("the status is %+v, %v", status, err)
	}
	return status.Holders[0]
}

func TestATicketSurvivesElectionsAndRestarts(t *testing.T) {
	t.Parallel()
	cluster := etcdrig.StartCluster(t)
	first, tickets, tokens := open(t, cluster.URL()), map[string]dibs.Ticket{}, map[string]int64{}
	for name, mode := range modes {
		lease := acquire(t, first, name, mode)
		tickets[name], tokens[name] = detach(t, lease, time.Hour), lease.Token()
		must(t, first.ExtendTicket(t.Context(), tickets[name], month))
	}
	must(t, first.Close())
	next := enqueue(t, open(t, cluster.URL()), "exclusive")

	cluster.Leader().Kill()
	cluster.Leader()
	for _, server := range cluster.Servers {
		server.Restart()
	}
	cluster.AwaitAll()

	locks := open(t, cluster.URL()+"?connect_timeout=60", dibs.WithTTL(time.Minute))
	for name, ticket := range tickets {
		wantBusy(t, locks, name)
		if holder := holderOf(t, locks, name); holder.Token != tokens[name] || holder.Remaining < month-time.Hour {
			t.Fatalf("the holder of %q is %+v", name, holder)
		}
		lease := resume(t, locks, ticket)
		awaitRenewal(t, lease)
		if name == "exclusive" && (lease.Token() <= tokens[name] || len(next) > 0) {
			t.Fatalf("after token %d came %d, and %d waiters went first", tokens[name], lease.Token(), len(next))
		}
		tokens[name] = lease.Token()
		must(t, lease.Release(t.Context()))
	}
	if token := receive(t, next); token <= tokens["exclusive"] {
		t.Fatalf("token %d came after %d", token, tokens["exclusive"])
	}
}

func TestG7_ResumingStopsBelowTheTokenOfTheNextWaiter(t *testing.T) {
	server, raw := setUp(t)
	locks := open(t, server.URL(), dibs.WithTTL(time.Hour))
	d, handOffs := openDriver(t, server.URL())
	lease, waiter := acquire(t, locks, "n"), request("n")
	queueUp(t, d, waiter) // at the very next revision
	first, ticket := lease.Token(), detach(t, lease, time.Hour)
	for i := range int64(63) {
		lease = resume(t, locks, ticket)
		if i%16 == 0 {
			wantWaiting(t, d, waiter)
		}
		shown := holderOf(t, locks, "n").Token
		ticket = detach(t, lease, time.Hour)
		if lease.Token() != first+i+1 || shown != lease.Token() {
			t.Fatalf("resumption %d after token %d has %d, and shows %d", i+1, first, lease.Token(), shown)
		}
	}
	extra, err := locks.Resume(t.Context(), ticket)
	if err == nil {
		must(t, extra.Release(t.Context())) // or Close would wait for it
	}
	wantErr(t, err, errors.ErrUnsupported, "no token left")
	must(t, locks.ExtendTicket(t.Context(), ticket, month))
	if len(handOffs) > 0 || keyOf(t, raw, waiter).CreateRevision<<6 != lease.Token()+1 {
		t.Fatal("the waiter was let in, or the resumption was refused too soon")
	}

	must(t, errOf(d.Release(t.Context(), waiter)))
	last := resume(t, locks, ticket)
	must(t, last.Release(t.Context()))
	if next := acquire(t, locks, "n"); last.Token() <= lease.Token() || next.Token() <= last.Token() {
		t.Fatalf("the tokens are %d, %d and %d", lease.Token(), last.Token(), next.Token())
	}
}

func TestG1_AMutexWaitsBehindATicket(t *testing.T) {
	server, raw := setUp(t)
	locks, mutex := open(t, server.URL()), newMutex(t, raw, under+"n")
	ticket := detach(t, acquire(t, locks, "n"), month)
	wantErr(t, mutex.TryLock(t.Context()), concurrency.ErrLocked)
	locked := make(chan error, 1)
	go func() { locked <- mutex.Lock(t.Context()) }()
	awaitClaims(t, locks, "n", 2)
	ticket = detach(t, resume(t, locks, ticket), month)
	if holderOf(t, locks, "n").Foreign || len(locked) > 0 {
		t.Fatal("the Mutex went first")
	}
	must(t, locks.ReleaseTicket(t.Context(), ticket))
	must(t, receive(t, locked))
}

// There are more of them than a newcomer reads at first.
func TestG1_EachTicketTakesAPermit(t *testing.T) {
	server, _ := setUp(t)
	locks, limit := open(t, server.URL()), dibs.WithLimit(66)
	var tickets []dibs.Ticket
	for range 66 {
		tickets = append(tickets, detach(t, acquire(t, locks, "n", limit, dibs.WithWait(0)), time.Hour))
	}
	resumed := resume(t, locks, tickets[0])
	wantBusy(t, locks, "n", limit)
	must(t, locks.ReleaseTicket(t.Context(), tickets[65]))
	must(t, resumed.Release(t.Context()))
	for range 2 {
		acquire(t, locks, "n", limit, dibs.WithWait(0))
	}
	wantBusy(t, locks, "n", limit)
}

func TestG9_ATicketLeavesNoLongLeaseBehind(t *testing.T) {
	t.Parallel()
	server := etcdrig.Start(t)
	raw := dial(t, direct, server.Addr)
	url := leastPrivileged(server)
	locks := open(t, url)
	for way, end := range map[string]func(dibs.Ticket) error{
		"released": func(ticket dibs.Ticket) error { return locks.ReleaseTicket(t.Context(), ticket) },
		"resumed":  func(ticket dibs.Ticket) error { return resume(t, locks, ticket).Release(t.Context()) },
		"broken": func(ticket dibs.Ticket) error {
			return trueOrError(locks.Break(t.Context(), ticket.Name(), holderOf(t, locks, ticket.Name()).ID))
		},
	} {
		ticket := detach(t, acquire(t, locks, way), time.Hour)
		for _, hold := range []time.Duration{2 * time.Hour, time.Minute, month} {
			must(t, locks.ExtendTicket(t.Context(), ticket, hold))
		}
		must(t, end(ticket))
	}
	rig.Run(t, server.Ctl("auth", "disable"))
	all, err := raw.Leases(t.Context())
	must(t, err)
	for _, lease := range all.Leases {
		left, err := raw.TimeToLive(t.Context(), lease.ID, clientv3.WithAttachedKeys())
		must(t, err)
		if left.GrantedTTL > 60 && len(left.Keys) == 0 { // the store's identity has a long one too
			t.Errorf("a lease of %d s is left", left.GrantedTTL)
		}
	}
}

func TestG7_AnOwnerFindsTheTokenOfItsResumedLease(t *testing.T) {
	server, _ := setUp(t)
	var engine *core.Engine
	locks := dibs.New(driver.NewBackend(func(listener driver.Listener) (driver.Driver, error) {
		engine = core.EngineOf(listener)
		return driver.Open(t.Context(), server.URL(), listener, driver.OpenOptions{})
	}))
	t.Cleanup(func() { _ = locks.Close() })
	lease := (*core.Lease)(resume(t, locks, detach(t, acquire(t, locks, "n"), time.Hour)))
	must(t, errOf(engine.DetachAll(t.Context(), []*core.Lease{lease}, time.Hour, "job 7")))
	if owned, err := engine.OwnedBy(t.Context(), "job 7", "n"); len(owned) != 1 || owned[0].Token != lease.Token() {
		t.Fatalf("after token %d the owner has %+v, %v", lease.Token(), owned, err)
	}
}
