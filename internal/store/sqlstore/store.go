package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/driver/lockstate"
	"github.com/dibs/dibs/internal/store/background"
	"github.com/dibs/dibs/internal/store/batch"
	"github.com/dibs/dibs/internal/store/recovery"
)

const (
	maxBatch = 128

	// MaxConnections is enough for a client's batches, renewals and polls.
	MaxConnections = 8

	// MaxIdleTime is how long a connection that dibs opened stays unused.
	MaxIdleTime = time.Minute
)

// Store is one client's driver.Driver.
type Store struct {
	conns   *connections
	pool    Session
	dialect *Dialect
	client  driver.Listener

	inCommand bool // see driver.OpenOptions.OneCaller
	onlyReads bool // see driver.OpenOptions.ReadOnly

	ready    atomic.Bool // the tables were seen
	creating *semaphore.Weighted

	// These count only where the database has a single writer: see serialize.
	writer  *semaphore.Weighted // keeps the client's own writes from competing for the write lock
	batches *semaphore.Weighted // taken before writer, so that a renewal waits for one batch at most (G10)
	reader  *semaphore.Weighted // keeps Recall from filling the pool, which renewals need (G10)

	tracker *recovery.Tracker // nil without recovery

	acquires, releases, records lane
	replicaWaits                *batch.Batcher[struct{}]
	recalls                     *batch.Batcher[*recall]

	contended   nameSet     // had rows in the claim table at their last transaction, so a fast path would waste round trips
	rowWaiters  nameSet     // the names that a call is waiting for in waitForRow
	newNames    atomic.Bool // some of the last names taken had no row, so the next may well have none
	waiting     waiting
	gaveWayTo   atomic.Int64 // the deadline of the holder that a waiter last gave way to, or 0 once a transaction got through
	listener    *connections // set by watch, unless signals cannot be had
	muted       atomic.Bool
	signalLocks *signalLocks // nil unless the dialect has them

	open        context.Context // ends when Close begins
	background  *background.Group
	startUpkeep sync.Once
	startWatch  sync.Once
}

// New returns a store on pool, without I/O.
func New(pool Pool, dialect *Dialect, client driver.Listener) *Store {
	conns := newConnections(pool)
	s := &Store{
		conns: conns, pool: Session{dialect: dialect, pool: conns}, dialect: dialect, client: client,
		creating: semaphore.NewWeighted(1), batches: semaphore.NewWeighted(1), writer: semaphore.NewWeighted(1), reader: semaphore.NewWeighted(1),
		waiting: waiting{claims: map[string]place{}, changed: make(chan struct{}, 1)},
	}
	s.background, s.open = background.NewGroup()
	if dialect.Recovery.Time > 0 {
		s.tracker = recovery.NewTracker(dialect.Recovery.Time, client)
	} else {
		dialect.checked.Store(&checked{fingerprint: noFingerprint})
	}
	s.acquires, s.recalls = s.newLane(s.batchRoute), batch.New(1, maxBatch, s.recallAll)
	s.replicaWaits = batch.New(1, math.MaxInt, s.pollReplicas)
	s.releases, s.records = s.acquires, s.acquires // a transaction serves all kinds of call with one commit, but a fast path only one kind
	if dialect.FastPaths != nil {
		s.releases, s.records = s.newLane(s.holderRoute), s.newLane(s.holderRoute)
	}
	if dialect.SignalLocks != nil {
		s.signalLocks = &signalLocks{wanted: map[string]period{}, timer: time.NewTimer(math.MaxInt64)}
		conns.keptChanged = s.signalLocks.moveTo
	}
	return s
}

// Connect proves that the database answers and has the tables, or else closes s.
// It is for a pool that the backend opened itself, which s then owns and closes.
func (s *Store) Connect(ctx context.Context, opts driver.OpenOptions) (driver.Driver, error) {
	s.inCommand, s.onlyReads = opts.OneCaller, opts.ReadOnly
	s.conns.single.Store(true)
	s.conns.Spare = func(ctx context.Context) (*sql.Conn, error) { return Overflow(ctx, s.conns.DB, s.conns.DB.Conn) }
	s.conns.owned = true
	if err := s.firstCall(ctx, opts.ReadOnly); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

// beginUpkeep starts the background work of a client that has locked something.
func (s *Store) beginUpkeep() {
	s.background.Go(s.keepSweeping)
	if s.signalLocks != nil {
		s.background.Go(s.keepSignalLocks)
	}
}

// Capabilities implements driver.Driver.
func (s *Store) Capabilities() driver.Capabilities {
	return driver.Capabilities{Tickets: true, Recovery: s.dialect.Recovery.Time}
}

// Acquire implements driver.Driver.
func (s *Store) Acquire(ctx context.Context, req driver.Request) (driver.Reply, error) {
	if ctx.Err() != nil {
		return driver.Reply{}, driver.ErrNotSent
	}
	r := &request{Request: req, ctx: ctx, arrived: time.Now(), fastPath: s.take}
	r.decide = func(state *lockstate.State, change *lockstate.Change) {
		r.reply = state.Acquire(change, req)
		r.queueLength = len(state.Waiters)
	}
	s.submit(s.acquires, r)
	if req.Wait && s.dialect.singleWriter() {
		s.reportBusyIfHeld(r)
	}
	switch {
	case r.err != nil:
		return driver.Reply{}, acquireError(r)
	case r.reply.Granted:
		s.waiting.remove(req.ID)
		s.signalLocks.want(req.ID, signalDelay, req.TTL)
	case req.Wait && !r.unwritten:
		s.await(r)
	}
	return r.reply, nil
}

// Release implements driver.Driver.
func (s *Store) Release(_ context.Context, req driver.Request) (bool, error) {
	r := &request{Request: req, fastPath: s.free, leavesTombstone: req.InDoubt}
	r.decide = func(state *lockstate.State, change *lockstate.Change) {
		r.missing = state.Release(change, req.ID)
		if req.InDoubt {
			touchIdleRow(state, change)
		}
	}
	s.waiting.remove(req.ID)
	s.submit(s.releases, r)
	s.signalLocks.drop(req.ID, r.successor)
	return r.missing && !r.wasLive && r.err == nil, r.err
}

// Break implements driver.Driver.
func (s *Store) Break(_ context.Context, name, id string) (bool, error) {
	r := &request{Request: driver.Request{Name: name, ID: id}}
	r.decide = func(state *lockstate.State, change *lockstate.Change) {
		r.reply.Recovery = change.Recovery
		if change.Recovery <= 0 {
			r.missing = !state.Break(change, id)
		}
	}
	s.submit(s.records, r)
	if r.err == nil && r.reply.Recovery > 0 {
		return false, &driver.RecoveryError{Left: r.reply.Recovery}
	}
	return !r.missing && r.err == nil, r.err
}

// Ping implements driver.Driver. Tables that are missing will be made when needed.
// It does not count as a call that overlaps others, so a health check opens no pool unless a waiter blocks.
func (s *Store) Ping(ctx context.Context) error {
	return s.ifUsed(ctx, func(ctx context.Context) error {
		_, err := s.pool.readMeta(ctx)
		return err
	})
}

// Close implements driver.Driver.
func (s *Store) Close() (err error) {
	s.background.Stop()
	s.background.Wait()
	if s.conns.Close != nil {
		err = s.conns.Close()
	}
	if s.conns.owned {
		err = errors.Join(err, s.conns.DB.Close())
	}
	return err
}
