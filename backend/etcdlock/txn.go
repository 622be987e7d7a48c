package etcdlock

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

const (
	lanes = 2

	// maxBatch leaves room for each transaction's nested operations, within etcd's default limit of
	// 128.
	maxBatch = 64
)

// rejections are the errors with which etcd turns down a whole request, and stores none of it.
var rejections = []error{rpctypes.ErrLeaseNotFound, rpctypes.ErrTooManyOps, rpctypes.ErrRequestTooLarge, rpctypes.ErrPermissionDenied}

// txn is one call's transaction, which may share a request with others.
type txn struct {
	ctx  context.Context // if it has ended by the time of sending, nothing is sent
	name string

	when            []clientv3.Cmp
	then, otherwise []clientv3.Op

	succeeded bool
	results   []*etcdserverpb.ResponseOp
	revision  int64
	term      uint64 // no later leader had begun its work when t was sent
	err       error
}

func absent(key string) clientv3.Cmp { return createdAt(key, 0) }

func createdAt(key string, revision int64) clientv3.Cmp {
	return clientv3.Compare(clientv3.CreateRevision(key), "=", revision)
}

// branch is a transaction within another.
func branch(when clientv3.Cmp, then clientv3.Op, otherwise ...clientv3.Op) clientv3.Op {
	return clientv3.OpTxn([]clientv3.Cmp{when}, []clientv3.Op{then}, otherwise)
}

// do sends t together with the calls that arrive at the same time.
func (s *store) do(t *txn) error {
	s.batcher.Do(t)
	return t.err
}

// doEach sends txns through the batcher. It has the signature of send, so that prolong can take
// either.
func (s *store) doEach(txns []*txn) {
	for _, t := range txns {
		s.batcher.Do(t)
	}
}

// send commits txns side by side, in few requests. No request has two for one name:
// etcd decides all conditions before the first write, and gives all writes one revision.
func (s *store) send(txns []*txn) {
	var requests [][]*txn
	after := make(map[string]int, len(txns)) // by name: the first request that may take its next transaction
	for _, t := range txns {
		if err := t.ctx.Err(); err != nil {
			t.err = driver.NotSent(err)
			continue
		}
		i := after[t.name]
		for i < len(requests) && len(requests[i]) == maxBatch {
			i++
		}
		if i == len(requests) {
			requests = append(requests, nil)
		}
		requests[i], after[t.name] = append(requests[i], t), i+1
	}
	background.Each(len(requests), len(requests), func(i int) { s.commit(requests[i]) })
}

// commit sends one request, and waits for its answer even if the callers have left.
func (s *store) commit(txns []*txn) {
	var deadline time.Time
	var nested []clientv3.Op
	for _, t := range txns {
		nested = append(nested, clientv3.OpTxn(t.when, t.then, t.otherwise))
		if own, _ := t.ctx.Deadline(); own.After(deadline) {
			deadline = own
		}
	}
	ctx, cancel := context.WithDeadline(s.open, deadline)
	defer cancel()
	// Some releases of etcd check no permissions in nested transactions. The branch
	// that is never taken has them check those of the prefix.
	answer, err := s.transact(ctx, nested, clientv3.OpDelete(s.keys.probe()), clientv3.OpGet(s.keys.probe()))
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		s.leases.forget()
		s.keptLeases.forget()
	}
	rejected := slices.ContainsFunc(rejections, func(rejection error) bool { return errors.Is(err, rejection) })
	if len(txns) > 1 && rejected { // one bad transaction must not fail the others (G10)
		background.Each(len(txns), len(txns), func(i int) { s.commit(txns[i : i+1]) })
		return
	}
	if rejected {
		err = driver.NotSent(err)
	}
	if err == nil {
		s.term.Store(answer.Header.RaftTerm)
	}
	for i, t := range txns {
		t.err = err
		if err == nil {
			own := answer.Responses[i].GetResponseTxn()
			t.succeeded, t.results = own.Succeeded, own.Responses
			t.revision, t.term = answer.Header.Revision, answer.Header.RaftTerm
		}
	}
}
