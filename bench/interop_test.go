package main

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	bsm "github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

// tryOther makes one attempt with another library. Its result is nil if the lock is busy.
type tryOther func(ctx context.Context, key string) (release func() error, err error)

func otherLibraries(client *redis.Client) map[string]tryOther {
	return map[string]tryOther{
		"redsync": func(ctx context.Context, key string) (func() error, error) {
			mutex := redsync.New(goredis.NewPool(client)).NewMutex(key, redsync.WithExpiry(10*time.Minute))
			err := mutex.TryLockContext(ctx)
			if _, taken := errors.AsType[*redsync.ErrTaken](err); taken || errors.Is(err, redsync.ErrFailed) {
				return nil, nil
			}
			return func() error {
				_, err := mutex.Unlock()
				return err
			}, err
		},
		"bsm": func(ctx context.Context, key string) (func() error, error) {
			lock, err := bsm.Obtain(ctx, client, key, 10*time.Minute, nil)
			if errors.Is(err, bsm.ErrNotObtained) {
				return nil, nil
			}
			return func() error { return lock.Release(ctx) }, err
		},
	}
}

func TestG1_OtherLibrariesAndDibsExcludeEachOther(t *testing.T) {
	server := redisrig.Start(t)
	for library, try := range otherLibraries(connectRedis(t, server.Addr)) {
		for scripts, modes := range map[string][]dibs.Option{"on": {{}, dibs.WithShared(), dibs.WithLimit(2)}, "off": {{}}} {
			t.Run(library+"/scripts="+scripts, func(t *testing.T) {
				ctx := t.Context()
				locks, err := dibs.Open(ctx, server.URL()+"?prefix=&scripts="+scripts)
				check(t, err)
				defer locks.Close()
				for _, mode := range modes {
					release, err := try(ctx, "job")
					check(t, err)
					if _, err := locks.TryAcquire(ctx, "job", mode); !errors.Is(err, dibs.ErrBusy) {
						t.Fatalf("beside %s, dibs gets %v", library, err)
					}
					released := make(chan error, 1)
					time.AfterFunc(100*time.Millisecond, func() { released <- release() })
					check(t, locks.Do(ctx, "job", func(context.Context) error {
						release, err := try(ctx, "job")
						if release != nil {
							t.Errorf("%s got a lock that dibs holds", library)
						}
						return err
					}, mode))
					check(t, <-released)
				}
				takeTurns(t, locks, try)
			})
		}
	}
}

// takeTurns has both sides contend, and fails if a section ever overlaps another.
func takeTurns(t *testing.T, locks *dibs.Client, try tryOther) {
	const grants = 20
	var inside atomic.Int64
	section := func(context.Context) error {
		defer inside.Add(-1)
		if inside.Add(1) > 1 {
			t.Error("there are two holders")
		}
		time.Sleep(time.Millisecond)
		return nil
	}
	var sides sync.WaitGroup
	var ours, theirs error
	sides.Go(func() {
		for done := 0; done < grants && ours == nil; done++ {
			ours = locks.Do(t.Context(), "job", section)
			time.Sleep(time.Millisecond)
		}
	})
	sides.Go(func() {
		for done := 0; done < grants && theirs == nil; time.Sleep(time.Millisecond) {
			var release func() error
			release, theirs = try(t.Context(), "job")
			if release != nil && theirs == nil {
				theirs = errors.Join(section(t.Context()), release())
				done++
			}
		}
	})
	sides.Wait()
	check(t, errors.Join(ours, theirs))
}
