package etcdlock

import (
	"cmp"
	"context"
	"errors"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs/dibs/internal/driver"
)

// attempt is one call of Acquire.
type attempt struct {
	*store
	req         driver.Request
	key         string
	began       instant
	known       claimState
	full, place *etcdLease // for a holder, and for a waiter
	used        *etcdLease // whichever of the two the key stays on
	furthest    instant    // the latest end of a lease that it may have moved its key to

	queue    queue // as last read
	revision int64
	readIn   uint64 // Raft's term
}

func (s *store) Acquire(ctx context.Context, req driver.Request) (driver.Reply, error) {
	return call(ctx, s, func(ctx context.Context) (driver.Reply, error) {
		a := attempt{store: s, req: req, key: s.keys.claim(req), began: instantOf(time.Now()), known: s.stateOf(req.ID)}
		if a.known.withdrawn {
			return driver.Reply{}, mayHaveStored(a.withdraw(ctx))
		}
		if a.known.inherited != nil {
			if reply, err := s.transfer(ctx, driver.Transfer{Request: req, From: req.ID}); reply.Granted || err != nil {
				return reply, err
			}
			a.known = claimState{}
		}
		if reply, waits, err := a.heartbeat(ctx); waits || err != nil {
			return reply, err
		}
		defer a.freeUnusedSlots()
		return a.asMove(ctx, a.claim)
	})
}

// claim is Acquire's general path, for a claim in any state.
func (a *attempt) claim(ctx context.Context) (driver.Reply, error) {
	if err := a.ask(ctx, a.req.Wait); err != nil {
		return driver.Reply{}, err
	}
	if own, holds := a.queue.holders().find(a.req.ID); holds && own.details().Until >= a.full.until {
		return a.granted(own)
	}
	// The claim may be stored by now, so the call goes on even if its caller has left.
	deadline, _ := ctx.Deadline()
	ctx, cancel := context.WithDeadline(a.open, deadline)
	defer cancel()
	reply, err := a.finish(ctx)
	return reply, mayHaveStored(err)
}

// takeLeases gets the holder's lease, and with join the waiter's, unless the attempt has them.
func (a *attempt) takeLeases(ctx context.Context, join bool) (err error) {
	if a.full == nil {
		if a.full, err = a.leases.forClaims(ctx, a.req.TTL, 1); err != nil {
			return err
		}
	}
	switch {
	case !join || a.place != nil:
	case a.req.PlaceTTL() == a.req.TTL:
		a.place = a.full
	default:
		a.place, err = a.leases.forClaims(ctx, a.req.PlaceTTL(), 1)
	}
	return err
}

// freeUnusedSlots gives back the slots that the attempt took on leases which its key is not on.
func (a *attempt) freeUnusedSlots() {
	if a.full != a.used {
		a.full.freeSlot()
	}
	if a.place != a.used && a.place != a.full {
		a.place.freeSlot()
	}
}

// ask takes the lock if nobody claims it, and reads the queue. With join it also takes or keeps a
// place in the queue of a busy lock.
func (a *attempt) ask(ctx context.Context, join bool) error {
	if err := a.takeLeases(ctx, join); err != nil {
		return driver.NotSent(err)
	}
	var ifClaimed []clientv3.Op
	if join {
		a.furthest = max(a.furthest, a.place.until)
		put, _ := putClaim(a.key, detailsOf(a.req, a.began), a.place)
		ifClaimed = append(ifClaimed, branch(absent(a.key), put, lengthen(a.key, detailsOf(a.req, cmp.Or(a.known.since, a.began)), a.place)))
	}
	lock := a.keys.lock(a.req.Name)
	take, _ := putClaim(a.key, detailsOf(a.req, a.began), a.full)
	reads, then := a.queueReads(), ifClaimed
	if !join || a.place != a.full { // otherwise the key is the same either way, and etcd reads a whole range to compare it
		then = []clientv3.Op{branch(absent(lock).WithPrefix(), take, ifClaimed...)}
	}
	t := &txn{
		ctx: ctx, name: a.req.Name,
		when:      []clientv3.Cmp{absent(a.keys.tombstone(a.req.ID))},
		then:      append(then, reads...),
		otherwise: reads,
	}
	if err := a.do(t); err != nil {
		return err
	}
	a.readIn = t.term
	return a.takeQueue(ctx, t.results[len(t.results)-len(reads):], t.revision)
}

func detailsOf(req driver.Request, since instant) details {
	return details{Since: since, unordered: unordered{Owner: req.Owner}}
}

func putClaim(key string, d details, l *etcdLease) (_ clientv3.Op, value string) {
	d.Until = l.until
	value = d.encode()
	return clientv3.OpPut(key, value, clientv3.WithLease(l.id)), value
}

// lengthen moves a key that exists to l, unless its own lease lasts longer. So a
// request that arrives late cannot cut a claim short.
func lengthen(key string, d details, l *etcdLease) clientv3.Op {
	put, value := putClaim(key, d, l)
	return branch(clientv3.Compare(clientv3.Value(key), "<", value), put)
}

// refresh lengthens a claim. It succeeds if the claim still owns the key that st describes.
func (s *store) refresh(ctx context.Context, req driver.Request, st claimState, l *etcdLease) *txn {
	own, d := s.titleOf(req, st), detailsOf(req, st.since)
	if from := st.inherited; from != nil {
		d.Via, d.Token, d.Owner = req.ID, from.token, from.owner
	}
	return &txn{ctx: ctx, name: req.Name, when: own.validFor(st.created), then: []clientv3.Op{lengthen(own.key, d, l)}}
}

var errVanished = errors.New("the claim's key was deleted during the call")

// finish deals with every outcome of ask but a grant that has its full TTL.
func (a *attempt) finish(ctx context.Context) (_ driver.Reply, err error) {
	if err := a.clearEndedTickets(ctx); err != nil {
		return driver.Reply{}, err
	}
	_, found := a.queue.find(a.req.ID)
	// etcd cannot apply the grant rule, so a single attempt that the holders admit joins the queue.
	joins := !a.req.Wait && (found || a.queue.admits(a.req))
	tentative := joins && !found
	if joins {
		if err := a.ask(ctx, true); err != nil {
			return driver.Reply{}, err
		}
	}
	own, found := a.queue.find(a.req.ID)
	_, holds := a.queue.holders().find(a.req.ID)
	var busy driver.Reply
	if len(a.queue) > 0 {
		busy.Holder = new(a.queue[0].entry(true))
	}
	switch {
	case holds && own.details().Until < a.full.until:
		a.furthest = max(a.furthest, a.full.until)
		t := a.refresh(ctx, a.req, a.asHolder(own), a.full)
		if err := a.do(t); err != nil || !t.succeeded {
			return driver.Reply{}, cmp.Or(err, errVanished)
		}
		return a.granted(own)
	case holds:
		return a.granted(own)
	case found && tentative: // another claim came between the two requests
		err = a.withdraw(ctx)
	case found:
		a.used = a.place
		st := claimState{created: own.CreateRevision, since: own.details().Since, until: a.place.until, slotOn: a.place}
		busy.RetryIn = a.await(a.req, st, a.queue, a.revision)
	}
	return busy, err
}

// withdraw deletes a single attempt's key. If that goes unanswered it may still arrive,
// so a replay must not be granted (G1).
func (a *attempt) withdraw(ctx context.Context) error {
	a.mu.Lock()
	a.setState(a.req.ID, claimState{withdrawn: true, until: a.began.add(a.req.TTL)})
	a.mu.Unlock()
	return a.do(&txn{ctx: ctx, name: a.req.Name, then: []clientv3.Op{clientv3.OpDelete(a.key)}})
}

func (a *attempt) asHolder(own claim) claimState {
	st := claimState{created: own.CreateRevision, holds: true, since: a.began, until: a.full.until, slotOn: a.full}
	if a.known.holds && a.known.created == st.created {
		st.since = a.known.since
	}
	return st
}

func (a *attempt) granted(own claim) (driver.Reply, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if k := a.kept.byID[a.req.ID]; k != nil && !k.extend(a.began.add(a.req.TTL)) {
		return driver.Reply{}, errVanished
	}
	a.used = a.full
	a.stopWaiting(a.req)
	a.setState(a.req.ID, a.asHolder(own))
	token, turn := own.token()
	return driver.Reply{Granted: true, Token: token, Turn: turn}, nil
}
