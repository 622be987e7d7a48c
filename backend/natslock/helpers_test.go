package natslock

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/natsrig"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantErr also checks that the error has no secret.
func wantErr(t *testing.T, err, kind error, saying string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), saying) || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v, want %v with %q", err, kind, saying)
	}
}

func nothing(context.Context) error { return nil }

func client(t testing.TB, url string) *dibs.Client {
	t.Helper()
	locks, err := dibs.Open(t.Context(), url)
	must(t, err)
	t.Cleanup(func() { _ = locks.Close() })
	return locks
}

// hold takes the lock n, whose renewal does not fall due in a test.
func hold(t *testing.T, locks *dibs.Client) *dibs.Lease {
	t.Helper()
	lease, err := locks.Acquire(t.Context(), "n", dibs.WithTTL(time.Hour))
	must(t, err)
	t.Cleanup(func() { _ = lease.Release(context.Background()) })
	return lease
}

// admin is another program's connection.
func admin(t testing.TB, url string) jetstream.JetStream {
	t.Helper()
	conn, err := nats.Connect(url, nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond))
	must(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	must(t, err)
	return js
}

// eventually is for a cluster, which leaves requests unanswered while it has no leader.
func eventually(t testing.TB, what string, try func(context.Context) error) {
	t.Helper()
	rig.Eventually(t, what, func() error {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		return try(ctx)
	})
}

// leaderOf returns the name of the server that has the bucket dibs.
func leaderOf(t testing.TB, js jetstream.JetStream) (name string) {
	t.Helper()
	eventually(t, "the bucket has a server", func(ctx context.Context) error {
		stream, err := js.Stream(ctx, "KV_dibs")
		if err != nil {
			return err
		}
		name = stream.CachedInfo().Cluster.Leader
		if name == "" {
			return errors.New("none yet")
		}
		return nil
	})
	return name
}

// clusterWithBucket returns a cluster with the bucket dibs, the server that has it, and another.
func clusterWithBucket(t testing.TB, replicas int) (c *natsrig.Cluster, leader, other string) {
	t.Helper()
	c = natsrig.StartCluster(t)
	js := admin(t, c.Servers["a"].URL())
	eventually(t, "the bucket is made", func(ctx context.Context) error {
		_, err := js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "dibs", Replicas: replicas})
		return err
	})
	leader = leaderOf(t, js)
	return c, leader, map[string]string{"a": "b", "b": "c", "c": "a"}[leader]
}
