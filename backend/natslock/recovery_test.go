package natslock

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/natsrig"
)

// long is a recovery time that no test outlasts.
const long = "?recovery=1h"

// wantRecovery checks that name is not granted, once the store answers.
func wantRecovery(t *testing.T, locks *dibs.Client, name string) {
	t.Helper()
	rig.Eventually(t, "the store tells of its recovery", func() error {
		_, err := locks.Acquire(t.Context(), name, dibs.WithWait(500*time.Millisecond))
		if err == nil {
			t.Fatalf("%q is granted after the store forgot", name)
		}
		if !driver.IsRecovery(err) {
			return err
		}
		return nil
	})
}

// wantBack releases the lease once the store has it again.
func wantBack(t *testing.T, locks *dibs.Client, lease *dibs.Lease) {
	t.Helper()
	eventually(t, "the holder is back", func(ctx context.Context) error {
		status, err := locks.Inspect(ctx, lease.Name())
		if err == nil && (len(status.Holders) != 1 || status.Holders[0].Token != lease.Token()) {
			return fmt.Errorf("the lock is %+v", status)
		}
		return err
	})
	must(t, lease.Release(t.Context()))
}

func TestG13_ANewProcessSeesARestartThatNoHolderHasSeen(t *testing.T) {
	t.Parallel()
	server := natsrig.Start(t)
	proxy := rig.NewProxy(t, server.Addr)
	holder := client(t, "nats://"+proxy.Addr+long)
	must(t, holder.Do(t.Context(), "earlier", nothing))
	server.Snapshot()
	lease := hold(t, holder)
	proxy.BlackHole()
	server.Forget()

	rival := client(t, server.URL()+long)
	wantRecovery(t, rival, "n")
	proxy.Heal()
	wantBack(t, rival, lease)
}

// The clients keep their connections, so nothing but the bucket can tell them.
func TestG13_TheBucketsServerForgetsBehindAnotherOfItsCluster(t *testing.T) {
	t.Parallel()
	cluster, home, other := clusterWithBucket(t, 1)
	url := cluster.Servers[other].URL() + long
	holder, rival := client(t, url), client(t, url)
	must(t, rival.Do(t.Context(), "n", nothing))
	cluster.Servers[home].Snapshot()
	lease := hold(t, holder)
	cluster.Servers[home].Forget()
	wantRecovery(t, rival, "n")
	wantBack(t, rival, lease)
}

func TestG13_ABucketThatIsDeletedIsRecovered(t *testing.T) {
	t.Parallel()
	url := natsrig.Start(t).URL()
	holder := client(t, url+long)
	lease := hold(t, holder)
	must(t, admin(t, url).DeleteKeyValue(t.Context(), "dibs"))
	rival := client(t, url+long)
	wantBack(t, rival, lease)
	wantRecovery(t, rival, "other")
}

func TestManyClientsAtANewBucketAreAllGrantedAtOnce(t *testing.T) {
	t.Parallel()
	url := natsrig.Start(t).URL() + long
	ctx, cancel := context.WithTimeout(t.Context(), rig.Timeout)
	defer cancel()
	errs := make([]error, 12)
	var all sync.WaitGroup
	for i := range errs {
		locks := client(t, url)
		all.Go(func() { errs[i] = locks.Do(ctx, fmt.Sprint(i), nothing) })
	}
	all.Wait()
	must(t, errors.Join(errs...))
}

func TestALostConnectionIsNoRestart(t *testing.T) {
	t.Parallel()
	proxy := rig.NewProxy(t, natsrig.Start(t).Addr)
	locks := client(t, "nats://"+proxy.Addr+long)
	lease := hold(t, locks)
	proxy.DropConnections()
	eventually(t, "a lock is granted", func(ctx context.Context) error { return locks.Do(ctx, "other", nothing) })
	must(t, lease.Release(t.Context()))
}

func TestTheConsumersDeliveryNeverTimesOut(t *testing.T) {
	t.Parallel()
	url := natsrig.Start(t).URL()
	must(t, client(t, url).Do(t.Context(), "n", nothing))
	consumer, err := admin(t, url).Consumer(t.Context(), "KV_dibs", "dibs-incarnation")
	must(t, err)
	if wait := consumer.CachedInfo().Config.AckWait; wait < 10*365*24*time.Hour {
		t.Errorf("after %v, a server that has not restarted can seem to have", wait)
	}
}

// A bucket that moves to another server takes its consumer's count of deliveries along, but
// not their time. A consumer in a file is left the same by a restart.
func TestAConsumerThatHasLostOnlyTheTimeOfItsDeliveryIsHandedTheKeyAgain(t *testing.T) {
	t.Parallel()
	server := natsrig.Start(t)
	js := admin(t, server.URL())
	bucket, err := js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "dibs"})
	must(t, err)
	_, err = bucket.Put(t.Context(), incarnationKey, []byte{0})
	must(t, err)
	consumer, err := js.CreateConsumer(t.Context(), "KV_dibs", jetstream.ConsumerConfig{Durable: incarnationConsumer, AckWait: never})
	must(t, err)
	delivery, err := consumer.Next()
	must(t, err)
	must(t, delivery.DoubleAck(t.Context()))
	server.Stop(os.Interrupt)
	server.Restart()

	locks := client(t, server.URL())
	eventually(t, "a lock is granted", func(ctx context.Context) error { return locks.Do(ctx, "n", nothing) })
}
