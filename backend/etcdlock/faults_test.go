package etcdlock_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/etcdlock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/etcdrig"
)

// awaitRenewal waits for one that is sent from now on.
func awaitRenewal(t *testing.T, lease *dibs.Lease) {
	t.Helper()
	rig.Eventually(t, "the lease is renewed", func() error {
		must(t, context.Cause(lease.Context()))
		return lease.Extend(t.Context())
	})
}

func TestG5_G7_LocksSurviveTheLossOfTheLeader(t *testing.T) {
	t.Parallel()
	cluster := etcdrig.StartCluster(t)
	ttl := dibs.WithTTL(time.Minute)
	locks, rival, last := open(t, cluster.URL(), ttl), open(t, cluster.URL(), ttl), int64(0)
	for _, fault := range []struct{ begin, end func(*rig.Process) }{
		{(*rig.Process).Kill, (*rig.Process).Restart},
		{(*rig.Process).Freeze, (*rig.Process).Thaw},
	} {
		holder := acquire(t, locks, "n")
		next := enqueue(t, rival, "n")
		leader := cluster.Leader()
		fault.begin(leader.Process)
		awaitRenewal(t, holder)
		if len(next) > 0 {
			t.Fatal("the waiter got a lock that is held")
		}
		if err := holder.Release(t.Context()); errors.Is(err, dibs.ErrLost) {
			t.Fatal(err)
		}
		token := receive(t, next)
		if holder.Token() <= last || token <= holder.Token() {
			t.Fatalf("the tokens are %d, %d and %d", last, holder.Token(), token)
		}
		last = token
		fault.end(leader.Process)
		cluster.AwaitAll()
	}
}

func TestG6_ALeaderThatIsCutOffRenewsNothing(t *testing.T) {
	t.Parallel()
	cluster := etcdrig.StartCluster(t)
	leader, rival := cluster.Leader(), open(t, cluster.Followers()[0].URL())
	holder := acquire(t, open(t, leader.URL()), "n", dibs.WithTTL(3*time.Second))
	next := enqueue(t, rival, "n")
	cluster.Isolate(leader)
	if err := holder.Extend(t.Context()); err == nil {
		t.Fatal("a member without a quorum confirmed a renewal")
	}
	if token := receive(t, next); token <= holder.Token() || time.Until(holder.ValidUntil()) > 0 {
		t.Fatalf("token %d was granted, and %d is valid until %v", token, holder.Token(), holder.ValidUntil())
	}
	wantErr(t, context.Cause(holder.Context()), dibs.ErrLost)
	cluster.Heal()
}

// queueUp takes a place, and waits until the driver watches for it.
func queueUp(t *testing.T, d driver.Driver, req driver.Request) {
	t.Helper()
	rig.Eventually(t, "the watch is in place", func() error {
		reply, err := d.Acquire(t.Context(), req)
		if reply.Granted {
			t.Fatal("a lock that is held was granted")
		}
		if reply.RetryIn > 0 {
			return errors.New("the waiter has to poll")
		}
		return err
	})
}

// The driver has no client here, so no heartbeat can stand in for the watch.
func TestAWaiterIsSignalledAfterItsWatchWasCompacted(t *testing.T) {
	server, raw := setUp(t)
	link := rig.NewProxy(t, server.Addr)
	d, handOffs := openDriver(t, "etcd://"+link.Addr+etcdrig.Prefix)
	holder, waiter := acquire(t, open(t, server.URL()), "n"), request("n")
	queueUp(t, d, waiter)

	link.BlackHole()
	link.DropConnections()
	must(t, holder.Release(t.Context()))
	written, err := raw.Put(t.Context(), "other", "")
	must(t, err)
	must(t, errOf(raw.Compact(t.Context(), written.Header.Revision, clientv3.WithCompactPhysical())))
	link.Heal()
	if handOff := receive(t, handOffs); handOff.ID != waiter.ID || handOff.Token<<driver.TurnBits <= holder.Token() {
		t.Fatalf("the hand-off is %+v", handOff)
	}
}

func TestG1_AWaiterWhoseKeyWasDeletedIsHandedNothing(t *testing.T) {
	server, raw := setUp(t)
	d, handOffs := openDriver(t, server.URL())
	holder, deleted, next := acquire(t, open(t, server.URL()), "n"), request("n"), request("n")
	queueUp(t, d, deleted)
	queueUp(t, d, next)
	must(t, errOf(raw.Delete(t.Context(), under+"n/dibs1-x-"+deleted.ID)))
	must(t, holder.Release(t.Context()))
	if handOff := receive(t, handOffs); handOff.ID != next.ID {
		t.Fatalf("the hand-off is %+v", handOff)
	}
}

func TestG6_AHolderHearsThatItsKeyIsGone(t *testing.T) {
	server, raw := setUp(t)
	locks := open(t, server.URL())
	for way, remove := range map[string]func(key string, lease clientv3.LeaseID) error{
		"deleted": func(key string, _ clientv3.LeaseID) error { return errOf(raw.Delete(t.Context(), key)) },
		"revoked": func(_ string, lease clientv3.LeaseID) error { return errOf(raw.Revoke(t.Context(), lease)) },
	} {
		holder := acquire(t, locks, way, dibs.WithTTL(time.Hour))
		time.Sleep(unshared)
		awaitRenewal(t, holder) // from now on its lease is kept alive
		got, err := raw.Get(t.Context(), under+way, clientv3.WithPrefix())
		must(t, err)
		must(t, remove(string(got.Kvs[0].Key), clientv3.LeaseID(got.Kvs[0].Lease)))
		rig.Eventually(t, "the holder hears", func() error {
			err := holder.Extend(t.Context())
			if err == nil {
				t.Fatalf("a key that was %s is renewed", way)
			}
			if errors.Is(err, dibs.ErrLost) {
				return nil
			}
			return err
		})
		wantErr(t, context.Cause(holder.Context()), dibs.ErrLost)
		if next := acquire(t, locks, way, dibs.WithTTL(time.Hour), dibs.WithWait(0)); next.Token() <= holder.Token() {
			t.Fatalf("token %d came after %d", next.Token(), holder.Token())
		}
	}
}

func TestG1_ALateHeartbeatDoesNotCutAHoldShort(t *testing.T) {
	server, _ := setUp(t)
	link := rig.NewProxy(t, server.Addr)
	slow, _ := openDriver(t, "etcd://"+link.Addr+etcdrig.Prefix)
	d, _ := openDriver(t, server.URL())
	req := request("n")
	req.TTL = time.Hour
	late := req
	late.TTL = driver.MaxPlaceTTL // so that it does not go on to repair what it did
	link.HoldBack(req.ID)
	arrived := make(chan error, 1)
	go func() { arrived <- errOf(slow.Acquire(t.Context(), late)) }()
	rig.Eventually(t, "the request is held back", func() error {
		if !link.HeldBack() {
			return errors.New("it was not sent")
		}
		return nil
	})
	must(t, errOf(d.Acquire(t.Context(), req)))
	link.Heal()
	_ = receive(t, arrived)
	if status, err := d.Inspect(t.Context(), "n"); err != nil || status.Holders[0].Remaining < 50*time.Minute {
		t.Fatalf("the status is %+v, %v", status, err)
	}
}

func TestG10_RenewalsLeaveAConnectionThatFellSilent(t *testing.T) {
	server, _ := setUp(t)
	link := rig.NewProxy(t, server.Addr)
	holder := acquire(t, open(t, "etcd://"+link.Addr), "n", dibs.WithTTL(10*time.Second)) // shorter than gRPC's own timeout
	link.SilenceConnections()
	awaitRenewal(t, holder)
}

func TestG2_ALockThatIsNotRenewedExpiresBesideOneThatSharedItsLease(t *testing.T) {
	_, raw := setUp(t)
	locks := dibs.New(etcdlock.New(raw), dibs.WithTTL(3*time.Second))
	t.Cleanup(func() { _ = locks.Close() })
	renewed, left := acquire(t, locks, "renewed"), acquire(t, locks, "left", dibs.WithoutRenewal())
	acquire(t, locks, "left")
	wantErr(t, context.Cause(left.Context()), dibs.ErrLost)
	awaitRenewal(t, renewed)
}

func TestAFullDatabaseIsNamedAndLocksCanStillBeKeptAndReleased(t *testing.T) {
	server, raw := setUp(t, "--quota-backend-bytes=1000000")
	locks := open(t, server.URL())
	holder := acquire(t, locks, "n", dibs.WithTTL(time.Hour))
	d, _ := openDriver(t, server.URL())
	kept := hold(t, d, "kept", time.Hour)
	awaitKeepAlive(t, d, raw, kept)
	ticket := detach(t, acquire(t, locks, "detached"), time.Hour)
	rig.Eventually(t, "doctor reports the alarm", func() error {
		_, _ = raw.Put(t.Context(), "ballast", strings.Repeat("x", 500_000))
		if f := findings(t, d)["alarms"]; f.Verdict != driver.Failed || !strings.Contains(f.Detail, "NOSPACE") {
			return fmt.Errorf("it says %+v", f)
		}
		return nil
	})
	wantErr(t, locks.Do(t.Context(), "other", nothing, dibs.WithTTL(time.Minute)), dibs.ErrUnavailable, "space exceeded", "etcdctl compact")
	time.Sleep(unshared)
	wantRenewed(t, d, kept)
	must(t, holder.Release(t.Context()))
	wantErr(t, errOf(locks.Resume(t.Context(), ticket)), dibs.ErrUnavailable, "space exceeded")
	must(t, trueOrError(locks.Break(t.Context(), "detached", holderOf(t, locks, "detached").ID)))
}
