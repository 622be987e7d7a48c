package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/driver/lockstate"
	"github.com/dibs/dibs/internal/store/batch"
)

// A batch never waits for a row that someone has locked, or one forgotten
// transaction would hold up all its names (G10). It leaves that name's requests
// blocked, and they try again. Only a transaction on one name waits.
var errBlocked = errors.New("another transaction keeps this lock's row locked")

const (
	maxRowWaiters = 4

	// Most rows that block a request are merely busy. It goes with this many batches, within LockWait,
	// before it gets a transaction of its own, since many of those would make a busy row busier still.
	batchTries = 8
)

// request is one call's part in a batch.
type request struct {
	driver.Request
	fastPath func(context.Context, Session, []*request) (rest []*request, err error) // may be nil
	decide   func(*lockstate.State, *lockstate.Change)                               // may run several times

	ctx     context.Context // of an Acquire, a Transfer or a Restore
	arrived time.Time       // of an Acquire
	from    string          // of a Transfer
	token   int64           // of a Restore
	record  *record         // of a Record

	leavesTombstone bool // it is a Release in doubt

	reply       driver.Reply // of an Acquire
	queueLength int          // the waiters that an Acquire found, as far as it read
	blocker     string       // of an Acquire that has joined a queue, if it is known
	successor   *Successor   // of a Release that a fast path has handed to another client
	missing     bool
	wasLive     bool // a fast path found the claim live, and may have released it
	err         error

	wasBlocked  bool // it has been blocked before, and must not hold up a lane
	unwritten   bool // it was answered as busy, and its place was not written
	maybeStored bool // a try whose outcome is not known may have stored it
}

func (r *request) blocked() bool { return errors.Is(r.err, errBlocked) }

// addsClaim reports whether r is an Acquire, a Transfer or a Restore, which a tombstone keeps out.
func (r *request) addsClaim() bool { return r.ctx != nil }

func (r *request) abandoned() bool { return r.addsClaim() && r.ctx.Err() != nil }

// lane batches calls that take one route.
type lane struct {
	*batch.Batcher[*request]
	via route
}

func (s *Store) newLane(via route) lane {
	return lane{via: via, Batcher: batch.New(1, maxBatch, func(requests []*request) {
		wait := LockWait
		if slices.ContainsFunc(requests, func(r *request) bool { return r.wasBlocked || r.Name != requests[0].Name }) {
			wait = 0
		}
		kind := lowPriority
		if slices.ContainsFunc(requests, s.mayHold) {
			kind = ordinary
		}
		s.serve(context.Background(), kind, via, requests, wait)
	})}
}

// mayHold reports whether r may be a holder's call, as opposed to a waiter's or a newcomer's.
func (s *Store) mayHold(r *request) bool {
	p, _ := s.waiting.get(r.ID)
	return !r.addsClaim() || p.woken
}

// batchRoute is the route of batches.
func (s *Store) batchRoute(ctx context.Context, work func(*sql.Conn) error) error {
	return s.serialize(ctx, s.batches, func() error { return s.conns.use(ctx, work) })
}

// holderRoute is the route of the calls with which a holder finishes its work. Like renewals, they
// must get through while the application has filled a shared pool (G10).
func (s *Store) holderRoute(ctx context.Context, work func(*sql.Conn) error) error {
	if s.dialect.singleWriter() {
		return s.batchRoute(ctx, work)
	}
	return s.conns.orSpare(s.conns.otherSpares, maxPoolWait)(ctx, work)
}

// submit sends r through a lane, and again for as long as it is blocked.
func (s *Store) submit(lane lane, r *request) {
	start := time.Now()
	lane.Do(r)
	for try := 1; r.blocked() && try < batchTries && time.Since(start) < LockWait; try++ {
		lane.Do(r)
	}
	if !r.blocked() {
		return
	}
	r.wasBlocked = true
	giveUpAt := start.Add(driver.CallTimeout - 3*LockWait)
	for pause := time.Millisecond; r.blocked(); pause = min(2*pause, LockWait) {
		s.waitForRow(context.Background(), lane.via, []*request{r}, giveUpAt)
		if !r.blocked() || time.Now().Add(pause).After(giveUpAt) {
			return
		}
		time.Sleep(rand.N(pause))
		lane.Do(r)
	}
}

// waitForRow has blocked requests for one name wait at the server, which is how they
// get their share of a row that is merely busy. That ties up a connection, so it
// does nothing if the name has one already, or if half the pool is waiting.
func (s *Store) waitForRow(ctx context.Context, via route, requests []*request, giveUpAt time.Time) {
	name, room, wait := requests[0].Name, maxRowWaiters, time.Until(giveUpAt)
	if size := cmp.Or(s.conns.Size, s.conns.DB.Stats().MaxOpenConnections); size == 1 {
		room, wait = 1, min(wait, LockWait)
	} else if size > 0 {
		room = min(room, size/2)
	}
	if wait >= time.Millisecond && s.rowWaiters.add(name, room) {
		defer s.rowWaiters.remove(name)
		s.serve(ctx, ordinary, via, requests, wait)
	}
}

// serve makes one try for requests of one kind, and leaves the outcome in each. If wait is
// positive they have just one name, and it waits that long for its row.
func (s *Store) serve(ctx context.Context, kind callKind, via route, requests []*request, wait time.Duration) {
	rest := slices.Clone(requests)
	err := s.call(ctx, kind, func(ctx context.Context) error {
		return via(ctx, func(conn *sql.Conn) (err error) {
			rest, err = s.try(ctx, s.pool.With(conn), rest, wait)
			if err != nil && s.dialect.fault(err) == OtherFault {
				for _, r := range rest {
					r.maybeStored = true
				}
				s.disconnected()
			}
			return err
		})
	})
	for _, r := range rest {
		r.err = err
	}
	if err == nil {
		s.startUpkeep.Do(s.beginUpkeep)
	}
}

// try takes the fast path, and gives the rest one transaction. It returns the
// requests that its error is about.
func (s *Store) try(ctx context.Context, db Session, requests []*request, wait time.Duration) (rest []*request, err error) {
	rest = slices.DeleteFunc(requests, func(r *request) bool {
		r.err = nil
		if r.abandoned() {
			r.err = driver.ErrNotSent
		}
		return r.err != nil
	})
	if len(rest) > 0 && s.dialect.checked.Load() == nil { // before the first check, a fast path could only waste its round trips
		if err := s.check(ctx, db); err != nil {
			return rest, err
		}
	}
	if len(rest) > 0 && rest[0].fastPath != nil {
		// All faults but OtherFault promise that nothing has changed, so the transaction can go on.
		rest, err = rest[0].fastPath(ctx, db, rest)
		if err != nil && s.dialect.fault(err) == OtherFault {
			return rest, err
		}
	}
	if len(rest) == 0 {
		return nil, nil
	}
	mayGiveWay := s.mayGiveWay(rest)
	if mayGiveWay && s.yieldToHolder(ctx, db, rest[0]) {
		return nil, nil
	}
	t := newTransaction(rest, wait)
	err = s.run(ctx, db, t)
	switch {
	case err == nil:
		s.gaveWayTo.Store(0)
	case mayGiveWay && s.dialect.fault(err) == Contention && s.giveWay(ctx, db, rest[0]):
		return nil, nil
	case s.dialect.fault(err) != Blocked:
		return rest, err
	}
	for _, r := range rest {
		if err != nil || t.blocked[r.Name] {
			r.err = errBlocked
		}
	}
	return nil, nil
}

// acquireError returns the error of an Acquire or a Transfer that failed. It matches
// ErrNotSent only if no try can have stored the claim.
func acquireError(r *request) error {
	switch {
	case !r.maybeStored:
		return driver.NotSent(r.err)
	case errors.Is(r.err, driver.ErrNotSent): // it was abandoned between two tries
		return r.ctx.Err()
	}
	return r.err
}
