package sqlstore

import (
	"context"
	"database/sql"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs/internal/batch"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/lockstate"
)

const (
	maxBatch = 128

	// MaxConnections is enough for a client's batches, renewals and polls.
	MaxConnections = 8
)

// LimitPool sizes a pool that a backend opened for itself.
func LimitPool(db *sql.DB, limit int) {
	db.SetMaxOpenConns(min(limit, MaxConnections))
	db.SetMaxIdleConns(MaxConnections)
	db.SetConnMaxIdleTime(time.Minute)
}

// Store is one client's driver.Driver.
type Store struct {
	db      *sql.DB
	pool    Session
	dialect *Dialect
	client  driver.Listener
	release func() error

	ready     atomic.Bool // the tables were seen
	settingUp gate
	writer    gate // for a Dialect.SingleWriter
	batcher   *batch.Batcher[*request]
	waiting   waiting

	open         context.Context // ends when Close begins
	endOpen      context.CancelFunc
	spawning     sync.Mutex
	background   sync.WaitGroup
	startSweeper sync.Once
	startWatch   sync.Once
}

// New returns a store on db, without I/O. Its Close ends with release, if not nil.
func New(db *sql.DB, dialect *Dialect, client driver.Listener, release func() error) *Store {
	s := &Store{
		db: db, pool: Session{dialect, db}, dialect: dialect, client: client, release: release,
		settingUp: make(gate, 1), writer: make(gate, 1),
		waiting: waiting{claims: map[string]place{}, changed: make(chan struct{}, 1)},
	}
	s.open, s.endOpen = context.WithCancel(context.Background())
	lanes := 2
	if dialect.SingleWriter {
		lanes = 1
	}
	s.batcher = batch.New(lanes, maxBatch, s.send)
	return s
}

// Connect proves that the database answers and has the tables, or else closes s.
func (s *Store) Connect(ctx context.Context) (driver.Driver, error) {
	if err := s.call(ctx, func(context.Context) error { return nil }); err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

// request is an Acquire or a Release on its way through the batcher.
type request struct {
	visit
	shortcut func(context.Context) (done bool, err error) // nil if it has none
	err      error
}

// send serves requests with one commit.
func (s *Store) send(requests []*request) {
	err := s.call(context.Background(), func(ctx context.Context) error {
		if lone := requests[0]; len(requests) == 1 && lone.shortcut != nil {
			if done, err := lone.shortcut(ctx); s.isFinal(done, err) {
				return err
			}
		}
		visits := make([]visit, len(requests))
		for i, r := range requests {
			visits[i] = r.visit
		}
		return s.run(ctx, newStep(visits...))
	})
	for _, r := range requests {
		r.err = err
	}
	if err == nil {
		s.startSweeper.Do(func() { s.spawn(s.keepSweeping) })
	}
}

// isFinal reports whether a shortcut's outcome leaves nothing for a step to do.
func (s *Store) isFinal(done bool, err error) bool {
	if err != nil {
		return s.fault(err) == OtherFault
	}
	return done
}

func (s *Store) hasShortcut(req driver.Request) bool {
	return s.dialect.Shortcuts != nil && req.Mode == driver.Exclusive
}

// Acquire implements driver.Driver.
func (s *Store) Acquire(_ context.Context, req driver.Request) (driver.Reply, error) {
	var reply driver.Reply
	r := &request{visit: visit{req.Name, req.ID, func(state *lockstate.State, step *lockstate.Step) {
		reply = state.Acquire(step, req)
	}}}
	if s.hasShortcut(req) && !s.waiting.has(req.ID) {
		r.shortcut = func(ctx context.Context) (bool, error) {
			token, err := s.dialect.Shortcuts.Take(ctx, s.pool, req)
			reply = driver.Reply{Granted: true, Token: token / TokenStep}
			return token > 0, err
		}
	}
	s.batcher.Do(r)
	switch {
	case r.err != nil:
		return driver.Reply{}, r.err
	case reply.Granted:
		s.waiting.remove(req.ID)
	case req.Wait:
		s.waiting.add(req)
		s.startWatch.Do(s.watch)
	}
	return reply, nil
}

// Release implements driver.Driver.
func (s *Store) Release(_ context.Context, req driver.Request) (bool, error) {
	var missing bool
	r := &request{visit: visit{req.Name, req.ID, func(state *lockstate.State, step *lockstate.Step) {
		missing = state.Release(step, req.ID)
	}}}
	if wasWaiting := s.waiting.remove(req.ID); s.hasShortcut(req) && !wasWaiting {
		r.shortcut = func(ctx context.Context) (bool, error) {
			freed, err := s.dialect.Shortcuts.Free(ctx, s.pool, req)
			missing = false
			return freed > 0, err
		}
	}
	s.batcher.Do(r)
	return missing && r.err == nil, r.err
}

// Renew implements driver.Driver.
func (s *Store) Renew(ctx context.Context, reqs []driver.Request) []driver.Renewal {
	renewals := make([]driver.Renewal, len(reqs))
	if len(reqs) == 0 {
		return renewals
	}
	err := s.call(ctx, func(ctx context.Context) error {
		if done, err := s.extendAll(ctx, reqs); s.isFinal(done, err) {
			for i := range renewals {
				renewals[i].Held = true
			}
			return err
		}
		visits := make([]visit, len(reqs))
		for i, req := range reqs {
			visits[i] = visit{req.Name, req.ID, func(state *lockstate.State, step *lockstate.Step) {
				renewals[i].Held = state.Renew(step.Now, req)
			}}
		}
		return s.run(ctx, newStep(visits...))
	})
	if err != nil {
		for i := range renewals {
			renewals[i] = driver.Renewal{Err: err}
		}
	}
	return renewals
}

// extendAll tries to renew every claim with one statement.
func (s *Store) extendAll(ctx context.Context, reqs []driver.Request) (done bool, err error) {
	ttl := reqs[0].TTL
	if slices.ContainsFunc(reqs, func(req driver.Request) bool { return !s.hasShortcut(req) || req.TTL != ttl }) {
		return false, nil
	}
	names, ids := make([]string, len(reqs)), make([]string, len(reqs))
	for i, req := range reqs {
		names[i], ids[i] = req.Name, req.ID
	}
	extended, err := s.dialect.Shortcuts.Extend(ctx, s.pool, ttl, names, ids)
	return extended == int64(len(reqs)), err
}

// Break implements driver.Driver.
func (s *Store) Break(ctx context.Context, name, id string) (broken bool, err error) {
	err = s.call(ctx, func(ctx context.Context) error {
		return s.run(ctx, newStep(visit{name, id, func(state *lockstate.State, step *lockstate.Step) {
			broken = state.Break(step, id)
		}}))
	})
	return broken && err == nil, err
}

// spawn runs work on a goroutine that Close waits for.
func (s *Store) spawn(work func()) {
	s.spawning.Lock()
	defer s.spawning.Unlock()
	if s.open.Err() == nil {
		s.background.Go(work)
	}
}

// Close implements driver.Driver.
func (s *Store) Close() error {
	s.spawning.Lock()
	s.endOpen()
	s.spawning.Unlock()
	s.background.Wait()
	if s.release == nil {
		return nil
	}
	return s.release()
}
