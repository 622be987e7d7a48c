package etcdlock

import (
	"context"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs/dibs/internal/driver"
)

// sampleSize is how much of a queue a shared claim or a permit reads at first. If all the claims
// are like its own and have room, they all hold the lock, and counting them shows that.
const sampleSize = 64

// queueReads reads the whole queue, or else a sample, the count of the claims like this one, and its own key.
func (a *attempt) queueReads() []clientv3.Op {
	lock := a.keys.lock(a.req.Name)
	if a.req.Mode == driver.Exclusive {
		return []clientv3.Op{clientv3.OpGet(lock, clientv3.WithPrefix())}
	}
	return []clientv3.Op{
		clientv3.OpGet(lock, clientv3.WithPrefix(), clientv3.WithLimit(sampleSize)),
		clientv3.OpGet(strings.TrimSuffix(a.key, a.req.ID), clientv3.WithPrefix(), clientv3.WithCountOnly()),
		clientv3.OpGet(a.key),
	}
}

// takeQueue takes in the results of queueReads. It reads the whole queue if a sample will not do.
func (a *attempt) takeQueue(ctx context.Context, results []*etcdserverpb.ResponseOp, revision int64) error {
	read := results[0].GetResponseRange()
	kvs := read.Kvs
	if read.More {
		alike, own := results[1].GetResponseRange().Count, results[2].GetResponseRange().Kvs
		hasRoom := a.req.Mode == driver.Shared || read.Count+1-int64(len(own)) <= int64(a.req.Limit)
		kvs = append(slices.DeleteFunc(kvs, func(kv *mvccpb.KeyValue) bool { return string(kv.Key) == a.key }), own...)
		if alike != read.Count || !hasRoom {
			deadline, _ := ctx.Deadline() // the claim may be stored by now, so this goes on even if its caller has left
			ctx, cancel := context.WithDeadline(a.open, deadline)
			defer cancel()
			whole, err := a.get(ctx, a.keys.lock(a.req.Name), clientv3.WithPrefix())
			if err != nil {
				return mayHaveStored(err)
			}
			kvs, revision = whole.Kvs, whole.Header.Revision
		}
	}
	a.queue, a.revision = a.keys.queue(kvs), revision
	return nil
}
