package memstore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/driver/lockstate"
	"github.com/dibs/dibs/internal/store/listing"
	"github.com/dibs/dibs/internal/store/recovery"
)

// store is one client's driver.Driver.
type store struct {
	*Memory
	clientID     string
	recoveryTime time.Duration
	tracker      *recovery.Tracker
	closed       atomic.Bool
}

var errClosed = errors.New("the store is closed")

// change runs decide on one name atomically, and signals the hand-offs that it made.
func (s *store) change(name string, decide func(*lockstate.State, *lockstate.Change)) error {
	if s.closed.Load() {
		return errClosed
	}
	s.lockChecked()
	defer s.mu.Unlock()
	change := lockstate.Change{Now: time.Now(), NextToken: s.nextToken}
	if s.recoveryTime > 0 {
		change.Recovery = s.mark.Recovery(change.Now)
	}
	state := s.locks[name]
	if state == nil {
		state = &lockstate.State{}
		s.locks[name] = state
	}
	decide(state, &change)
	if state.Idle() {
		delete(s.locks, name)
	}
	s.sweepIn--
	if s.sweepIn < 0 {
		s.sweep(&change)
	}
	for _, handOff := range change.HandOffs {
		if client := s.clients[driver.ClientOf(handOff.ID)]; client != nil {
			client.Granted(handOff)
		}
	}
	return nil
}

// addClaim is change for a call that its caller may abandon, and that a tombstone keeps out.
func (s *store) addClaim(ctx context.Context, req driver.Request, decide func(*lockstate.State, *lockstate.Change) driver.Reply) (reply driver.Reply, err error) {
	if ctx.Err() != nil {
		return reply, driver.ErrNotSent
	}
	err = s.change(req.Name, func(lock *lockstate.State, change *lockstate.Change) {
		if !s.tombstones[req.ID].After(change.Now) {
			reply = decide(lock, change)
		}
	})
	return reply, err
}

func (s *store) Acquire(ctx context.Context, req driver.Request) (driver.Reply, error) {
	return s.addClaim(ctx, req, func(lock *lockstate.State, change *lockstate.Change) driver.Reply { return lock.Acquire(change, req) })
}

func (s *store) Transfer(ctx context.Context, t driver.Transfer) (driver.Reply, error) {
	return s.addClaim(ctx, t.Request, func(lock *lockstate.State, change *lockstate.Change) driver.Reply { return lock.Transfer(change, t) })
}

func (s *store) Renew(_ context.Context, reqs []driver.Request) []driver.Renewal {
	renewals := make([]driver.Renewal, len(reqs))
	for i, req := range reqs {
		renewals[i].Err = s.change(req.Name, func(lock *lockstate.State, change *lockstate.Change) { renewals[i].Held = lock.Renew(change.Now, req) })
	}
	return renewals
}

func (s *store) Release(_ context.Context, req driver.Request) (missing bool, err error) {
	err = s.change(req.Name, func(lock *lockstate.State, change *lockstate.Change) {
		missing = lock.Release(change, req.ID)
		if req.InDoubt {
			s.tombstones[req.ID] = change.Now.Add(driver.TombstoneTTL)
		}
	})
	return missing, err
}

func (s *store) Record(_ context.Context, req driver.Request, value []byte, keep time.Duration) (recorded bool, err error) {
	err = s.change(req.Name, func(lock *lockstate.State, change *lockstate.Change) {
		existing := s.records[req.Name]
		live := existing.deadline.After(change.Now)
		recorded = live && existing.claimID == req.ID
		mayWrite := lock.Holds(change.Now, req.ID) && (!live || req.MayReplace(existing.value, value))
		if !recorded && mayWrite {
			recorded = true
			s.records[req.Name] = record{claimID: req.ID, value: bytes.Clone(value), deadline: change.Now.Add(keep)}
		}
	})
	return recorded, err
}

func (s *store) Recall(_ context.Context, name string) (found driver.Record, err error) {
	err = s.change(name, func(_ *lockstate.State, change *lockstate.Change) {
		if existing := s.records[name]; existing.deadline.After(change.Now) {
			found = driver.Record{Value: bytes.Clone(existing.value), Remaining: existing.deadline.Sub(change.Now)}
		}
	})
	return found, err
}

func (s *store) Forget(_ context.Context, name string) (found bool, err error) {
	err = s.change(name, func(_ *lockstate.State, change *lockstate.Change) {
		found = s.records[name].deadline.After(change.Now)
		delete(s.records, name)
	})
	return found, err
}

func (s *store) Inspect(_ context.Context, name string) (driver.Status, error) {
	if s.closed.Load() {
		return driver.Status{}, errClosed
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if lock := s.locks[name]; lock != nil {
		return lock.Status(time.Now(), name), nil
	}
	return driver.Status{Name: name}, nil
}

func (s *store) List(ctx context.Context, prefix string) iter.Seq2[driver.Status, error] {
	scan := func(string) ([]string, string, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		unlisted := func(name string) bool { return !driver.Listed(name, prefix) }
		return slices.DeleteFunc(slices.Sorted(maps.Keys(s.locks)), unlisted), "", s.Ping(ctx)
	}
	return listing.Stream(1, scan, func(names []string) ([]driver.Status, error) {
		status, err := s.Inspect(ctx, names[0])
		return []driver.Status{status}, err
	})
}

func (s *store) Break(_ context.Context, name, id string) (broken bool, err error) {
	var refusal error
	err = s.change(name, func(lock *lockstate.State, change *lockstate.Change) {
		if change.Recovery > 0 {
			refusal = &driver.RecoveryError{Left: change.Recovery}
		} else {
			broken = lock.Break(change, id)
		}
	})
	return broken, cmp.Or(err, refusal)
}

func (s *store) Ping(context.Context) error {
	if s.closed.Load() {
		return errClosed
	}
	return nil
}

func (s *store) Diagnose(context.Context) []driver.Finding {
	return []driver.Finding{{
		Check:   "scope",
		Verdict: driver.Warning,
		Detail:  "these locks live in one process's memory and exclude no other process",
		Cure:    "use mem:// in tests only",
	}}
}

func (s *store) Close() error {
	s.closed.Store(true)
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.clients, s.clientID)
	return nil
}
