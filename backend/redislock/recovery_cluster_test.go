package redislock_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

func TestG13_EachShardOfAClusterRecoversByItself(t *testing.T) {
	t.Parallel()
	cluster := redisrig.StartCluster(t, redisrig.Options{Replicas: true, FailAfter: steady.FailAfter})
	failed, switched, healthy := cluster.Servers[0], cluster.Servers[1], cluster.Servers[2]
	url := cluster.URL() + "?" + endless
	var leases []*dibs.Lease
	var holders []session
	var idle []driver.Driver
	for _, way := range bothWays {
		holders, idle = append(holders, openSession(t, url+"&"+way)), append(idle, openDriver(t, url+"&"+way))
		for _, shard := range []*redisrig.Server{failed, switched, healthy} {
			wantGrant(t, idle[len(idle)-1], nameOn(cluster, shard, "idle"+way))
		}
	}
	onFailed, onSwitched := nameOn(cluster, failed, "n"), []string{}
	for i := range 3 {
		onSwitched = append(onSwitched, nameOn(cluster, switched, strconv.Itoa(i)+":"))
	}
	cluster.Servers[3].AwaitSync(failed)
	cluster.Servers[3].CutReplication()
	for i, locks := range holders {
		leases = append(leases, locks.hold(nameOn(cluster, failed, "held"+bothWays[i]), lasting))
	}

	cluster.Servers[4].Must("CLUSTER", "FAILOVER")
	switched.AwaitSync(cluster.Servers[4])
	failed.Kill()
	cluster.Servers[3].Must("CLUSTER", "FAILOVER", "TAKEOVER")
	for i, lease := range leases {
		awaitKey(t, cluster.Servers[3], "lock:"+lease.Name())
		holders[i].wantKept(lease)
	}
	for i, store := range append(idle, openDriver(t, url)) {
		wantRecovery(t, store, onFailed)
		wantGrant(t, store, onSwitched[i])
		wantGrant(t, store, nameOn(cluster, healthy, strconv.Itoa(i)+":"))
	}
}

func TestG13_AShardThatRestartsEmptyIsRememberedByItsClients(t *testing.T) {
	t.Parallel()
	cluster := redisrig.StartCluster(t, steady)
	url, shard := cluster.URL()+"?"+endless, cluster.Servers[0]
	name, other := nameOn(cluster, shard, "n"), nameOn(cluster, shard, "other")
	holder := openDriver(t, url)
	wantGrant(t, holder, name)
	shard.Restart()
	newcomer := openDriver(t, url)
	wantGrant(t, newcomer, other)
	rig.Eventually(t, "the holder checks", func() error { return holder.CheckIncarnation(t.Context()) })
	wantRecovery(t, newcomer, name)
}

func TestG13_AShardsSuccessorInheritsWhatIsRememberedOfIt(t *testing.T) {
	t.Parallel()
	cluster := redisrig.StartCluster(t, redisrig.Options{Replicas: true, FailAfter: steady.FailAfter, Args: withUser})
	primary, replica := cluster.Servers[0], cluster.Servers[3]
	replica.CutReplication() // so it has no mark, and without INFO it looks new
	locks := openSession(t, "redis+cluster://confined:secret@"+cluster.Servers[1].Addr+"?"+endless)
	lease := locks.hold(nameOn(cluster, primary, "n"), lasting)
	primary.Kill()
	replica.Must("CLUSTER", "FAILOVER", "TAKEOVER")
	awaitKey(t, replica, "lock:"+lease.Name())
	locks.wantKept(lease)
}

func TestG13_MovingTheSlotOfAMarkBeginsNoRecovery(t *testing.T) {
	t.Parallel()
	cluster := redisrig.StartCluster(t, steady)
	url, from, to := cluster.URL()+"?"+endless, cluster.Servers[2], cluster.Servers[0]
	veteran, round := openDriver(t, url), 0
	wantGrants := func() {
		t.Helper()
		for _, store := range []driver.Driver{openDriver(t, url), openDriver(t, url+"&scripts=off"), veteran} {
			round++
			wantGrant(t, store, nameOn(cluster, from, strconv.Itoa(round)+":"))
			wantGrant(t, store, nameOn(cluster, to, strconv.Itoa(round)+":"))
		}
		rig.Eventually(t, "it checks", func() error { return veteran.CheckIncarnation(t.Context()) })
	}
	wantGrants()
	mark := from.Must("KEYS", "*mark")[0]
	migration := cluster.BeginMove(cluster.Slot(mark), to)
	wantGrants()
	migration.MoveKeys(mark)
	wantGrants()
	migration.Finish()
	wantGrants()
	if marks := from.Must("KEYS", "*mark"); len(marks) != 1 {
		t.Fatalf("the shard has the marks %q", marks)
	}
}

func TestG13_ASlotTakesItsShardsRecoveryAlong(t *testing.T) {
	t.Parallel()
	cluster := redisrig.StartCluster(t, steady)
	from, to, bystander := cluster.Servers[0], cluster.Servers[1], cluster.Servers[2]
	url, tagged := cluster.URL()+"?"+endless, cluster.URL()+"?prefix={b}:&"+endless
	if cluster.Owner(cluster.Slot("{b}:")) != from {
		t.Fatal("the tag is on another shard")
	}
	toOld, toNew := nameOn(cluster, from, "old"), nameOn(cluster, from, "new")
	veteran := openDriver(t, url)
	for _, shard := range []*redisrig.Server{from, to, bystander} {
		wantGrant(t, veteran, nameOn(cluster, shard, "before"))
	}
	wantGrant(t, openDriver(t, tagged), "before")
	added := cluster.AddPrimary()

	// The holders never come back, and nobody has looked at their shard when its slots leave.
	from.Must("SAVE")
	wantGrant(t, openDriver(t, url), toOld)
	wantGrant(t, openDriver(t, url), toNew)
	wantGrant(t, openDriver(t, tagged), "n")
	from.Restart()
	cluster.AwaitServing()
	cluster.MoveSlot(cluster.Slot("lock:"+toOld), to)
	cluster.MoveSlot(cluster.Slot("lock:"+toNew), added)
	cluster.MoveSlot(cluster.Slot("{b}:"), to)

	rig.Eventually(t, "the veteran learns of the move", func() error {
		_, err := veteran.Inspect(t.Context(), toOld)
		return err
	})
	wantRecovery(t, veteran, toOld)
	wantRecovery(t, openDriver(t, url+"&scripts=off"), toNew)
	wantRecovery(t, openDriver(t, tagged), "n")
	wantGrant(t, veteran, nameOn(cluster, bystander, "after"))
}

func TestG13_AShardThatHasLeftMayHaveForgotten(t *testing.T) {
	t.Parallel()
	cluster := redisrig.StartCluster(t, steady)
	url, successor, leaver := cluster.URL()+"?"+endless, cluster.Servers[0], cluster.AddPrimary()
	name := nameOn(cluster, successor, "n")
	slot := cluster.Slot("lock:" + name)
	cluster.MoveSlot(slot, leaver)
	wantGrant(t, openDriver(t, url), nameOn(cluster, successor, "other"))
	wantGrant(t, openDriver(t, url), name)

	leaver.Restart()
	cluster.AwaitServing()
	cluster.MoveSlot(slot, successor)
	wantRecovery(t, openDriver(t, url), name)
}

func TestG13_AClientRemembersTheShardThatASlotCameFrom(t *testing.T) {
	t.Parallel()
	cluster := redisrig.StartCluster(t, steady)
	from, to := cluster.Servers[0], cluster.Servers[1]
	url, name := cluster.URL()+"?"+endless, nameOn(cluster, from, "n")
	veteran, tagged := openDriver(t, url), openDriver(t, url+"&prefix={b}:")
	wantGrant(t, veteran, name)
	wantGrant(t, tagged, name)

	from.Restart()
	cluster.AwaitServing()
	cluster.MoveSlot(cluster.Slot("lock:"+name), to)
	cluster.MoveSlot(cluster.Slot("{b}:"), to)
	wantRecovery(t, veteran, name)
	wantRecovery(t, tagged, name)
}

func TestG11_ASlotThatLeavesAnEvictingShardStaysClosed(t *testing.T) {
	t.Parallel()
	cluster := redisrig.StartCluster(t, steady)
	from, to := cluster.Servers[0], cluster.Servers[1]
	url, name := cluster.URL()+"?"+endless, nameOn(cluster, from, "n")
	wantGrant(t, openDriver(t, url), name)

	from.Must("CONFIG", "SET", "maxmemory-policy", "volatile-lru")
	evictAll(from)
	cluster.MoveSlot(cluster.Slot("lock:"+name), to)
	wantRecovery(t, openDriver(t, url), name)
}

func TestG13_ReshardingDoesNotProlongARecovery(t *testing.T) {
	t.Parallel()
	cluster := redisrig.StartCluster(t, redisrig.Options{Replicas: true, FailAfter: steady.FailAfter})
	from, to, idle, promoted := cluster.Servers[0], cluster.Servers[1], cluster.Servers[2], cluster.Servers[5]
	url, onFrom, onTo := cluster.URL()+"?"+endless, nameOn(cluster, from, "n"), nameOn(cluster, to, "n")
	idle.Kill()
	promoted.Must("CLUSTER", "FAILOVER", "TAKEOVER")
	for _, s := range []*redisrig.Server{from, to} {
		rig.Eventually(t, "the failover is known", func() error {
			if slots := s.Must("CLUSTER", "SLOTS"); slices.Contains(slots, strconv.Itoa(idle.Port)) {
				return fmt.Errorf("its slots are %v", slots)
			}
			return nil
		})
	}

	endOn := func(s *redisrig.Server) string {
		return strings.Fields(s.Must("GET", s.Must("KEYS", "*mark")[0])[0])[1]
	}
	for slot := range 3 {
		cluster.MoveSlot(slot, to)
		wantRecovery(t, openDriver(t, url), onTo)
		wantRecovery(t, openDriver(t, url), onFrom)
		if end := endOn(promoted); endOn(from) != end || endOn(to) != end {
			t.Fatalf("the recovery ends at %s, but at %s and %s on the others", end, endOn(from), endOn(to))
		}
	}
}
