package etcdlock

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs/dibs/internal/driver"
)

// errChanged says that what a try of a transfer has read is out of date, and that it stored nothing.
var errChanged = errors.New("the holder's key changed during the transfer")

// transferTry is one try of a Transfer: a read of the queue, and a write that depends on the holder's
// key being as it was read. So a write that arrives late undoes nothing.
type transferTry struct {
	*store
	driver.Transfer
	called time.Time // when the first try began
	began  instant   // the same

	queue    queue
	revision int64
	readIn   uint64 // Raft's term
	holder   claim
}

func (s *store) Transfer(ctx context.Context, t driver.Transfer) (driver.Reply, error) {
	return call(ctx, s, func(ctx context.Context) (driver.Reply, error) { return s.transfer(ctx, t) })
}

func (s *store) transfer(ctx context.Context, t driver.Transfer) (driver.Reply, error) {
	for called := time.Now(); ; {
		try := transferTry{store: s, Transfer: t, called: called, began: instantOf(called)}
		if reply, err := try.run(ctx); !errors.Is(err, errChanged) {
			return reply, err
		}
	}
}

func (t *transferTry) run(ctx context.Context) (driver.Reply, error) {
	if found, err := t.findHolder(ctx); !found {
		return driver.Reply{}, driver.NotSent(err)
	}
	if t.ended(ctx, t.holder.date(), t.readIn) {
		// Once it is deleted, no other reading of the clocks can find it alive.
		removed, err := t.evict(ctx, t.Name, t.holder, t.holder.unchanged())
		if err == nil && !removed {
			err = errChanged
		}
		return driver.Reply{}, err
	}
	next, err := t.successor()
	if err != nil {
		return driver.Reply{}, err
	}
	ttl, enough := t.TTL, false
	if t.holder.id == t.ID {
		if ttl, enough, err = t.extension(ctx); err != nil {
			return driver.Reply{}, driver.NotSent(err)
		}
	}
	if !enough {
		if err := t.write(ctx, next, ttl); err != nil {
			return driver.Reply{}, err
		}
	}
	return t.granted(next)
}

// findHolder looks for the former ID, or else for the new one, as on a replay.
func (t *transferTry) findHolder(ctx context.Context) (found bool, _ error) {
	read := &txn{
		ctx: ctx, name: t.Name, when: []clientv3.Cmp{absent(t.keys.tombstone(t.ID))},
		then: []clientv3.Op{clientv3.OpGet(t.keys.lock(t.Name), clientv3.WithPrefix())},
	}
	if err := t.do(read); err != nil || !read.succeeded {
		return false, err
	}
	t.queue, t.revision, t.readIn = t.keys.queue(read.results[0].GetResponseRange().Kvs), read.revision, read.term
	holders := t.queue.holders()
	if t.holder, found = holders.find(t.From); !found {
		t.holder, found = holders.find(t.ID)
	}
	return found, nil
}

// successor is the holder's value after the transfer, but for its times.
func (t *transferTry) successor() (details, error) {
	next, takesOver := t.holder.details(), t.TakeOver && t.holder.id != t.ID
	next.Via = t.ID
	if takesOver {
		next.Owner, next.Since = t.Owner, t.began
	}
	if t.holder.mode != driver.Exclusive {
		return next, nil
	}
	token, turn := t.holder.token()
	next.Token = driver.ClientToken(token, max(turn, t.Turn))
	if takesOver {
		next.Token++
		if token, _ := driver.SplitToken(next.Token); token >= t.nextHoldersToken() {
			return next, driver.Unsupportedf("etcd has no token left for %q below that of its next waiter, so the ticket cannot be resumed "+
				"while that waiter stays", t.Name)
		}
	}
	return next, nil
}

// nextHoldersToken is the lowest token that a later holder can have. It is the revision at
// which that one joined the queue or will, also for an earlier release (G7).
func (t *transferTry) nextHoldersToken() int64 {
	for _, waiter := range t.queue[1:] {
		if waiter.mode == driver.Exclusive {
			return waiter.CreateRevision
		}
	}
	return t.revision + 1
}

// extension returns a TTL for a replay that does not shorten the holder's time, or else
// reports that the holder surely has enough.
func (t *transferTry) extension(ctx context.Context) (ttl time.Duration, enough bool, _ error) {
	passed := time.Since(t.called) // or extensions that overlap would each outbid the others for ever
	lease, err := t.timeToLive(ctx, t.holder.Lease)
	if err != nil {
		return 0, false, err
	}
	// That call needs no quorum. A replaced leader has never heard of a new lease, and an old release says "for ever" once it knows that it is replaced.
	if lease.GrantedTTL == 0 || lease.TTL > clientv3.MaxLeaseTTL {
		return 0, false, errChanged
	}
	left, d := time.Duration(min(lease.TTL, lease.GrantedTTL))*time.Second, t.holder.date() // etcd rounds down
	if passed+left < t.TTL || d.Term != t.readIn {
		return max(t.TTL, min(left+time.Second, t.leftByDate(ctx, d, t.readIn))), false, nil
	}
	// An election adds time to the lease that the date takes away again, so none may have come since.
	check := &txn{ctx: ctx, name: t.Name, when: []clientv3.Cmp{t.holder.unchanged()}}
	if err := t.do(check); err != nil {
		return 0, false, err
	}
	if !check.succeeded || check.term != d.Term {
		return 0, false, errChanged
	}
	return 0, true, nil
}

// write gives the holder's key its next value, and a lease of its own.
func (t *transferTry) write(ctx context.Context, next details, ttl time.Duration) error {
	l, err := t.leases.forTransfer(ctx, ttl)
	if err != nil {
		return driver.NotSent(err)
	}
	next.date = date{Term: t.readIn}
	if !t.TakeOver { // a lease of dibs's expires like any other, and need not wait for the clock
		next.Ends = t.endOf(ctx, l)
	}
	key := string(t.holder.Key)
	put, _ := putClaim(key, next, l)
	swap := &txn{
		ctx: ctx, name: t.Name, when: []clientv3.Cmp{absent(t.keys.tombstone(t.ID)), t.holder.unchanged()},
		then: []clientv3.Op{put}, otherwise: []clientv3.Op{clientv3.OpGet(key)},
	}
	if err := t.do(swap); err != nil {
		if errors.Is(err, driver.ErrNotSent) {
			t.revoke(l.id)
		}
		return err
	}
	// If something on the way repeated the request, the key is on the lease all the same.
	onLease := func(kv *mvccpb.KeyValue) bool { return kv.Lease == int64(l.id) }
	if !swap.succeeded && !slices.ContainsFunc(swap.results[0].GetResponseRange().Kvs, onLease) {
		t.revoke(l.id)
		return errChanged
	}
	t.revokeLeftBy(t.holder)
	return nil
}

// granted moves what this client knows of the key from the former ID to the new one.
func (t *transferTry) granted(next details) (driver.Reply, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if k := t.kept.byID[t.ID]; k != nil && !k.extend(t.began.add(t.TTL)) {
		return driver.Reply{}, errVanished
	}
	former := t.Request
	former.ID = t.holder.id
	t.stopWaiting(former)
	t.claims[former.ID].slotOn.freeSlot()
	if former.ID != t.ID {
		delete(t.claims, former.ID)
		delete(t.kept.byID, former.ID)
	}
	st := claimState{
		created: t.holder.CreateRevision, holds: true, since: next.Since, until: t.began,
		inherited: &inheritance{key: string(t.holder.Key), token: next.Token, owner: next.Owner},
	}
	if t.TakeOver { // any other state may soon go, since whoever uses a ticket reads the queue
		st.until = t.began.add(t.TTL)
	}
	t.setState(t.ID, st)
	token, turn := driver.SplitToken(next.Token)
	return driver.Reply{Granted: true, Token: token, Turn: turn}, nil
}
