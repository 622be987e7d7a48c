package natslock

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/caslock"
	"github.com/dibs/dibs/backend/caslock/castest"
)

// openReplicated also opens an old server, whose flaw shows only when swaps race.
func openReplicated(t *testing.T, url string) *store {
	s := openStore(t, url)
	s.oldestWithReplicas = serverVersion{}
	return s
}

// prepared changes the bucket's settings, which a cluster that has just started can be slow to do.
func prepared(ctx context.Context, s *store) error {
	_, _, err := s.Incarnation(ctx)
	return err
}

func TestThreeReplicasConformOrAreRefused(t *testing.T) {
	t.Parallel()
	cluster, _, other := clusterWithBucket(t, 3)
	url := cluster.Servers[other].URL()
	if versionOf(admin(t, url).Conn()).isBefore(serverVersion{2, 10, 27}) {
		_, err := dibs.Open(t.Context(), url)
		wantErr(t, err, errors.ErrUnsupported, "more need 2.10.27")
		return
	}
	s := openStore(t, url)
	eventually(t, "the bucket is ready", func(ctx context.Context) error { return prepared(ctx, s) })
	castest.Run(t, func(t *testing.T) caslock.Store { return openStore(t, url) })
}

func TestG1_ALeaderThatIsCutOffAnswersNoReadAndItsSuccessorNeedsNoRecovery(t *testing.T) {
	t.Parallel()
	cluster, leader, other := clusterWithBucket(t, 3)
	deposed, majority := openReplicated(t, cluster.Servers[leader].URL()), openReplicated(t, cluster.Servers[other].URL())
	eventually(t, "the bucket is ready", func(ctx context.Context) error { return prepared(ctx, majority) })
	locks := dibs.New(caslock.New(majority, caslock.WithRecovery(time.Hour)))
	t.Cleanup(func() { _ = locks.Close() })
	lease := hold(t, locks, "n")
	write := func(value string) {
		eventually(t, "the key is written", func(ctx context.Context) error {
			_, version, err := majority.Get(ctx, "k")
			if err != nil {
				return err
			}
			if _, swapped, err := majority.Swap(ctx, "k", version, []byte(value)); !swapped {
				return errors.Join(errors.New("not swapped"), err)
			}
			return nil
		})
	}
	read := func(ctx context.Context, want string) error {
		value, _, err := deposed.Get(ctx, "k")
		if err == nil && string(value) != want {
			t.Fatalf("it reads %q after %q was written", value, want)
		}
		return err
	}
	write("old")
	eventually(t, "the leader answers", func(ctx context.Context) error { return read(ctx, "old") })

	// The old leader cannot tell when its successor is chosen, so it may answer no read from now on.
	cluster.Cut(leader)
	brief, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if read(brief, "old") == nil {
		t.Error("a leader that is cut off answers a read")
	}
	write("new")
	brief, cancel = context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_ = read(brief, "new")

	attempts := 0
	eventually(t, "a lock is granted", func(ctx context.Context) error {
		attempts++
		return locks.Do(ctx, fmt.Sprint(attempts), nothing)
	})
	must(t, lease.Release(t.Context()))
	cluster.Heal(leader)
	eventually(t, "the old leader's clients read again", func(ctx context.Context) error { return read(ctx, "new") })
}
