package redislock_test

import (
	"context"
	"iter"
	"testing"

	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

func TestWatchSeesALockPassBetweenForeignHolders(t *testing.T) {
	t.Parallel()
	server := redisrig.Start(t)
	ctx, cancel := context.WithTimeout(t.Context(), rig.Timeout)
	defer cancel()
	next, stop := iter.Pull2(openSession(t, server.URL()).Watch(ctx, "n"))
	defer stop()
	for _, value := range []string{"first", "second"} {
		server.Must("SET", "lock:n", value)
		// The value is no label, since it is what lets its owner release the lock.
		if status, err, _ := next(); err != nil || len(status.Holders) != 1 || status.Holders[0].Label != "" {
			t.Fatalf("under the %s holder Watch yields %+v, %v", value, status, err)
		}
	}
}
