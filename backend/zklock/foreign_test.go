package zklock_test

import (
	"context"
	"iter"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/rig"
)

func TestWatchSeesALockPassBetweenForeignHolders(t *testing.T) {
	addr, root := setUp(t)
	c, other := client(t, addr, root), dialRaw(t, addr)
	var nodes []string
	for range 2 {
		nodes = append(nodes, other.put(root+"/n/lock-", []byte("10.0.0.7"), zk.FlagEphemeralSequential)) // Curator writes its address
	}
	ctx, cancel := context.WithTimeout(t.Context(), rig.Timeout)
	defer cancel()
	next, stop := iter.Pull2(c.Watch(ctx, "n"))
	defer stop()
	for i, node := range nodes {
		if status, err, _ := next(); err != nil || len(status.Holders) != 1 || len(status.Waiters) != 1-i {
			t.Fatalf("Watch yields %+v, %v", status, err)
		}
		_, err := c.TryAcquire(ctx, "n")
		wantErr(t, err, dibs.ErrBusy, `another program ("10.0.0.7")`)
		must(t, other.Delete(node, -1))
	}
}
