package redisnode

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/batch"
)

var (
	recordScript = loadScript("primary", "record")
	recallScript = loadScript("primary", "recall")
	forgetScript = loadScript("primary", "forget")
)

const (
	maxSharedCalls  = 64
	maxSharedRecord = 8 << 10
)

// lane keeps calls apart that must not wait for each other.
type lane struct {
	shard   string
	confirm bool
}

// share is Run in a round trip with other calls about records.
func (n *Node) share(name string, call *Call) {
	key := lane{n.Shard(name), call.Confirm && max(n.Replicas, call.AwaitReplicas) > 0}
	calls, ok := n.lanes.Load(key)
	if !ok {
		calls, _ = n.lanes.LoadOrStore(key, batch.New(2, maxSharedCalls, func(calls []*Call) { n.Run(context.Background(), calls...) }))
	}
	calls.(*batch.Batcher[*Call]).Do(call)
}

// Record is driver.Driver's Record.
func (n *Node) Record(ctx context.Context, req driver.Request, value []byte, keep time.Duration) (bool, error) {
	call := &Call{Script: recordScript, Keys: []string{n.Lock(req.Name), n.RecordKey(req.Name)}, Args: []any{req.ID, value, keep.Milliseconds(), req.Replaces}, Confirm: true, Purpose: Upkeep}
	call.AwaitReplicas = n.ConnectedReplicas(ctx, req.Name)
	if len(value) > maxSharedRecord {
		n.Run(ctx, call)
	} else {
		n.share(req.Name, call)
	}
	return call.Flag(0)
}

// Recall is driver.Driver's Recall.
func (n *Node) Recall(ctx context.Context, name string) (driver.Record, error) {
	_, record, err := n.recall(ctx, name)
	return record, err
}

// Forget is driver.Driver's Forget.
func (n *Node) Forget(ctx context.Context, name string) (bool, error) {
	runner, _, err := n.recall(ctx, name)
	if runner == "" {
		return false, driver.NotSent(err) // nothing was written
	}
	call := &Call{Script: forgetScript, Keys: []string{n.RecordKey(name)}, Args: []any{runner}, Confirm: true}
	n.Run(ctx, call)
	return call.Flag(0)
}

func (n *Node) recall(ctx context.Context, name string) (runner string, record driver.Record, err error) {
	ctx, cancel := bounded(ctx)
	defer cancel()
	call := &Call{Script: recallScript, Keys: []string{n.Lock(name), n.RecordKey(name)}}
	if n.sharded {
		call.Keys = call.Keys[1:] // one key, so that it goes through while its slot migrates
	}
	n.share(name, call)
	// Only an empty string means that there is none: any other reply is an error, or the work would run again.
	stored, err := ResultAs[string](call, 0)
	if stored != "" && n.Replicas > 0 { // the record may not have reached the replicas yet
		call.Args, call.Confirm = []any{"rewrite"}, true
		n.Run(ctx, call)
		stored, err = ResultAs[string](call, 0)
		err = cmp.Or(err, call.Unconfirmed)
	}
	if err != nil || stored == "" {
		return "", record, err
	}
	left, _ := ResultAs[int64](call, 1)
	record.Remaining = time.Duration(max(left, 0)) * time.Millisecond
	runner, record.Value, err = ParseRecord(stored)
	return runner, record, err
}

// ParseRecord splits what RecordKey holds.
func ParseRecord(stored string) (id string, value []byte, err error) {
	if err := CheckFormat("the record", stored); err != nil {
		return "", nil, err
	}
	fields := strings.SplitN(stored, " ", 3)
	if len(fields) != 3 || fields[0] != "dibs1" {
		return "", nil, errors.New("the record's key holds something that dibs did not write")
	}
	return fields[1], []byte(fields[2]), nil
}
