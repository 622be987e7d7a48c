package etcdlock

import (
	"context"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs/dibs/internal/driver"
)

// heartbeat prolongs a place as a renewal does a hold. Behind a blocker it reads no queue.
// It reports false unless the claim still has to wait.
func (a *attempt) heartbeat(ctx context.Context) (_ driver.Reply, waits bool, _ error) {
	if a.known.created == 0 || a.known.holds || !a.req.Wait {
		return driver.Reply{}, false, nil
	}
	r := &renewal{req: a.req, st: a.known}
	b := a.blockerFor(a.req)
	behindBlocker := b != (blocker{}) && b.created < a.known.created
	if behindBlocker {
		r.when = []clientv3.Cmp{createdAt(b.key, b.created)}
	} else {
		r.reads = []clientv3.Op{clientv3.OpGet(a.keys.lock(a.req.Name), clientv3.WithPrefix())}
	}
	a.prolong(ctx, a.req.PlaceTTL(), []*renewal{r}, a.doEach)
	t := r.confirmed
	if t == nil {
		return driver.Reply{}, false, r.err
	}
	st := a.known
	st.until = a.began.add(a.req.PlaceTTL())
	if behindBlocker {
		a.stayBehindBlocker(st)
		return driver.Reply{}, true, nil
	}
	q := a.keys.queue(t.results[len(t.results)-1].GetResponseRange().Kvs)
	_, found := q.find(a.req.ID)
	if _, holds := q.holders().find(a.req.ID); holds || !found || len(a.endedTickets(ctx, q, t.term)) > 0 {
		return driver.Reply{}, false, nil
	}
	return driver.Reply{Holder: new(q[0].entry(true)), RetryIn: a.await(a.req, st, q, t.revision)}, true, nil
}

func (a *attempt) stayBehindBlocker(st claimState) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if w := a.watchFor(a.req); w != nil { // nil if the waiter was signalled meanwhile
		a.setState(a.req.ID, st)
		w.waiters[a.req.ID] = a.req.Sent
	}
}
