package redislock_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/redislock"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

func TestG5_HoldersAndWaitersRideOutASentinelFailover(t *testing.T) {
	t.Parallel()
	for fault, inject := range map[string]func(*rig.Process){"killed": (*rig.Process).Kill, "hung": (*rig.Process).Freeze} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			set := redisrig.StartSentinel(t, redisrig.Options{})
			awkward := redis.FailoverOptions{MasterName: redisrig.MasterName, SentinelAddrs: set.Addrs(), ReadTimeout: -1, MaxRetries: 50, PoolSize: 1}
			routed := awkward
			routed.RouteRandomly = true
			holders := map[string]session{
				"url":     openSession(t, set.URL()+"?"+brief),
				"plain":   openSession(t, set.URL()+"?scripts=off&"+brief),
				"awkward": ownSession(t, redis.NewFailoverClient(&awkward), briefly),
				"routed":  ownSession(t, redis.NewFailoverClusterClient(&routed), briefly),
			}
			waiter := openSession(t, set.URL()+"?"+brief)
			leases, waits := map[string]*dibs.Lease{}, map[string]<-chan error{}
			for name, holder := range holders {
				leases[name], waits[name] = holder.hold(name, lasting), waiter.queue(name)
			}
			old := set.Primary()
			for _, replica := range set.Replicas() {
				replica.AwaitSync(old)
			}
			inject(old.Process)
			set.AwaitSuccessor(old)
			for name, holder := range holders {
				holder.wantKept(leases[name])
				if len(waits[name]) > 0 {
					t.Fatalf("the wait for %s ended: %v", name, <-waits[name])
				}
				must(t, errors.Join(holder.answered(func() error { return leases[name].Release(t.Context()) }), <-waits[name]))
			}
		})
	}
}

func TestG6_G7_WithRecoveryOffAFailoverLosesAnUnreplicatedLockButNotAConfirmedOne(t *testing.T) {
	t.Parallel()
	set := redisrig.StartSentinel(t, redisrig.Options{})
	url := set.URL() + "?recovery=0"
	careless, careful, rival := openSession(t, url), openSession(t, url+"&replicas=2"), openSession(t, url)
	careful.hold("confirmed", lasting)
	for _, replica := range set.Replicas() {
		replica.CutReplication()
	}
	first := careless.hold("unreplicated", lasting)
	wantErr(t, careful.try("refused"), dibs.ErrUnavailable, "0 of the 2 required replicas")
	set.Failover()

	rival.awaitBusy("confirmed")
	second := rival.hold("unreplicated", dibs.WithWait(0))
	if second.Token() <= first.Token() {
		t.Fatalf("token %d came after %d", second.Token(), first.Token())
	}
	wantErr(t, careless.answered(func() error { return first.Extend(t.Context()) }), dibs.ErrLost, "")
	wantErr(t, context.Cause(first.Context()), dibs.ErrLost, "")
}

func TestNothingCountsUntilTheReplicasHaveIt(t *testing.T) {
	t.Parallel()
	for _, way := range bothWays {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			primary, replica := redisrig.Start(t), redisrig.Start(t)
			replica.Follow(primary)
			url := primary.URL() + "?replicas=1&" + way
			locks, other := openSession(t, url), openSession(t, primary.URL())
			held, ahead := locks.hold("held", lasting), other.hold("handed", lasting)
			granted := make(chan error, 1)
			go func() {
				granted <- locks.Do(t.Context(), "handed", func(context.Context) error {
					if value := replica.Must("GET", "lock:handed"); len(value) == 0 || !strings.Contains(value[0], "successor") {
						return errors.New("the replica does not know of this holder")
					}
					return nil
				}, dibs.WithLabel("successor"))
			}()
			rig.Eventually(t, "the waiter is in line", func() error {
				if way == "scripts=on" && len(other.status("handed").Waiters) == 0 {
					return errors.New("it is not")
				}
				return nil
			})

			const short = "0 of the 1 required replicas"
			_, err := locks.Once(t.Context(), "charge", time.Hour, func(ctx context.Context) ([]byte, error) {
				replica.CutReplication()
				must(t, ahead.Release(ctx))
				return receipt(ctx)
			}, dibs.WithTTL(3*time.Second))
			wantErr(t, err, dibs.ErrUnavailable, "not recorded")
			_, err = locks.Once(t.Context(), "charge", time.Hour, receipt)
			wantErr(t, err, dibs.ErrUnavailable, short)
			wantErr(t, held.Extend(t.Context()), dibs.ErrUnavailable, short)
			_, err = locks.Acquire(t.Context(), "new", lasting)
			wantErr(t, err, dibs.ErrUnavailable, short)
			other.hold("new", dibs.WithWait(rig.Timeout)) // it was rolled back

			replica.MendReplication()
			if err := <-granted; err != nil && way == "scripts=on" { // a poller may have been on its first attempt
				t.Fatal(err)
			} else if err != nil {
				wantErr(t, err, dibs.ErrUnavailable, short)
			}
			locks.wantKept(held)
			must(t, locks.answered(func() error {
				result, err := locks.Once(t.Context(), "charge", time.Hour, receipt)
				if err == nil && !result.Replayed {
					t.Error("the work ran again")
				}
				return err
			}))
		})
	}
}

func TestAHungSentinelIsPassedOver(t *testing.T) {
	t.Parallel()
	set := redisrig.StartSentinel(t, steady)
	first := set.Sentinels[0]
	locks := openSession(t, "redis+sentinel://"+first.Addr+"/"+redisrig.MasterName)
	lease := locks.hold("n", lasting)
	first.Freeze()
	set.Servers[0].Must("CLIENT", "KILL", "TYPE", "normal")
	locks.wantKept(lease)

	endless := ownSession(t, redis.NewFailoverClient(&redis.FailoverOptions{MasterName: redisrig.MasterName, SentinelAddrs: []string{first.Addr}, ReadTimeout: -1}))
	wantErr(t, endless.try("n"), dibs.ErrUnavailable, "")
	first.Thaw()
}

func TestTopologiesTakeTLSAndCredentials(t *testing.T) {
	t.Parallel()
	options := redisrig.Options{FailAfter: time.Minute, TLS: true, Password: "hunter2", SentinelPassword: "hunter3"}
	set, cluster := redisrig.StartSentinel(t, options), redisrig.StartCluster(t, options)
	for _, sentinel := range set.Sentinels {
		sentinel.Must("ACL", "SETUSER", "watcher", "on", ">hunter4", "+@all", "allchannels")
	}
	asUser := strings.Replace(set.URL(), "sentinel_password=hunter3", "sentinel_username=watcher&sentinel_password=hunter4", 1)
	for _, url := range []string{
		strings.Replace(set.URL(), "/main", "/main/3", 1) + "&replicas=2",
		strings.Replace(asUser, "rediss", "redis", 1) + "&tls=on&pool_size=2",
		cluster.URL(),
	} {
		lease := openSession(t, url).hold("n")
		done := openSession(t, url).queue("n")
		must(t, errors.Join(lease.Release(t.Context()), <-done))
	}
	if set.Servers[0].Info("db3") == "" {
		t.Error("database 3 was not used")
	}
	for url, cause := range map[string]string{
		strings.Replace(set.URL(), "hunter2", "hunter5", 1):     "WRONGPASS",
		strings.Replace(set.URL(), "hunter3", "hunter5", 1):     "sentinels",
		strings.Replace(set.URL(), "/main", "/other", 1):        "no primary of that name",
		strings.Replace(cluster.URL(), "hunter2", "hunter5", 1): "WRONGPASS",
		strings.Split(cluster.URL(), "?")[0]:                    "certificate",
	} {
		_, err := dibs.Open(t.Context(), url)
		wantErr(t, err, dibs.ErrUnavailable, cause)
		if strings.Contains(err.Error(), "hunter") {
			t.Errorf("a password shows in %v", err)
		}
	}
}

func TestATopologysURLSaysWhatIsWrongWithIt(t *testing.T) {
	t.Parallel()
	set, node := redisrig.StartSentinel(t, steady), redisrig.Start(t, "--cluster-enabled", "yes")
	server := set.Servers[0].Addr
	for url, cause := range map[string]string{
		node.URL():                                 "redis+cluster://" + node.Addr,
		set.Sentinels[0].URL():                     "redis+sentinel://",
		"redis+cluster://" + server:                "use redis://",
		"redis+cluster://" + node.Addr + "/1":      "only database 0",
		"redis+cluster://":                         "at least one host",
		"redis+sentinel://" + set.Addrs()[0]:       "name",
		set.URL() + "?sentinel_pasword=x":          "sentinel_pasword",
		set.URL() + "?sentinel_username=x":         "no sentinel_password",
		set.URL() + "?replicas=all":                "must be a number",
		set.URL() + "?replicas=-1":                 "negative",
		"redis://" + server + "?scripts=sometimes": "on or off",
	} {
		_, err := dibs.Open(t.Context(), url)
		wantErr(t, err, dibs.ErrInvalid, cause)
	}
	wantErr(t, ownSession(t, connect(t, server), redislock.WithReplicas(-1)).try("n"), dibs.ErrInvalid, "negative")
}
