package sqlstore

import (
	"context"
	"database/sql"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

// waiting is the client's claims that stand in a queue.
type waiting struct {
	changed   chan struct{} // a poll is due
	listening atomic.Bool   // hand-offs are signalled

	mu     sync.Mutex
	claims map[string]place // by ID
}

type place struct {
	until time.Time // without another heartbeat
	woken bool      // it seems to have been handed the lock
}

// add reports whether the claim is new, and the only one.
func (w *waiting) add(req driver.Request) (first bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if p, known := w.claims[req.ID]; (!known || p.woken) && !w.listening.Load() {
		background.Notify(w.changed)
	}
	first = len(w.claims) == 0
	w.claims[req.ID] = place{until: time.Now().Add(req.PlaceTTL())}
	return first
}

// setListening also has a poll find the hand-offs that were not signalled.
func (w *waiting) setListening(listening bool) {
	w.listening.Store(listening)
	background.Notify(w.changed)
}

func (w *waiting) get(id string) (p place, waits bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	p, waits = w.claims[id]
	return p, waits
}

// markWoken marks a claim as woken, and reports whether that is news.
func (w *waiting) markWoken(id string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	p, known := w.claims[id]
	if known {
		w.claims[id] = place{p.until, true}
	}
	return known && !p.woken
}

func (w *waiting) remove(id string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.claims, id)
}

// queued returns the IDs of the claims that are thought to be in their queues.
func (w *waiting) queued() map[string]bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	ids, now := map[string]bool{}, time.Now()
	for id, p := range w.claims {
		if p.until.Before(now) {
			delete(w.claims, id)
		} else if !p.woken {
			ids[id] = true
		}
	}
	return ids
}

// watch starts the listener and the poller, which tell the client of hand-offs from other clients.
func (s *Store) watch() {
	if signals := s.dialect.Signals; signals != nil && signals.Source() != nil {
		s.listener = s.conns
		if !s.conns.owned { // the listener must not keep one of the application's connections
			s.listener = newConnections(Pool{DB: signals.Source()})
		}
		s.background.Go(s.keepListening)
	}
	s.background.Go(s.keepPolling)
}

func (s *Store) granted(handOff driver.HandOff) {
	s.waiting.remove(handOff.ID)
	s.client.Granted(handOff)
}

// keepPolling asks for all of the client's waiters at once, while there are any
// and no signals reach it. It asks most often when one of them is next in a queue
// that has just moved.
func (s *Store) keepPolling() {
	var due <-chan time.Time
	pace := newPace()
	for {
		select {
		case <-s.open.Done():
			return
		case <-s.waiting.changed:
			pace.moved = time.Now()
		case <-due:
		}
		due = nil
		if !background.Sleep(s.open, minPollPause) { // this bounds the rate of polls, however often it is woken
			return
		}
		ids, start := s.waiting.queued(), time.Now()
		if len(ids) == 0 {
			continue
		}
		several := len(ids) > 1
		seen, err := s.poll(ids)
		if several || err != nil || seen.fewestAhead <= nearFront || seen.mayGoEarly {
			s.mute(false)
		}
		if err != nil {
			due = time.After(maxPollPause)
			continue
		}
		pause := pace.after(seen, start, time.Now())
		if !s.waiting.listening.Load() {
			due = time.After(pause)
		}
	}
}

// maxCounted bounds the waiters for which a poll reads all that is ahead of them.
const maxCounted = 8

// aheadColumn selects how many turns come before the waiter "own". The distance in places is
// cheaper to work out, but it counts waiters that have gone, and each of the readers that go
// together.
func (d *Dialect) aheadColumn(waiters int) string {
	const distance = "place - (SELECT place FROM {claims} head WHERE head.name = own.name AND head.place > 0 ORDER BY place LIMIT 1)"
	if waiters > maxCounted {
		return distance
	}
	return `CASE WHEN mode = 'exclusive' THEN (SELECT count(*) FROM {claims} other WHERE other.name = own.name
		AND other.place > 0 AND other.place < own.place AND other.mode = 'exclusive' AND other.expires > ` + d.Now + ") ELSE " + distance + " END"
}

// poll wakes those of ids that have left their queues. They confirm their grant
// with a write, because a read can show a commit that is not yet durable.
func (s *Store) poll(ids map[string]bool) (seen queues, err error) {
	query := "SELECT claim_id, mode, " + s.dialect.aheadColumn(len(ids)) + " FROM {claims} own WHERE claim_id BETWEEN ? AND ? AND place > 0"
	var id, mode string
	var ahead sql.NullInt64
	rows := 0
	err = s.within(s.open, ordinary, driver.CallTimeout, func(ctx context.Context) error {
		return s.pool.Read(ctx, query, []any{s.client.ID(), s.client.ID() + "g"}, []any{&id, &mode, &ahead}, func() {
			delete(ids, id)
			rows++
			if rows == 1 || ahead.Int64 < seen.fewestAhead {
				seen.fewestAhead = ahead.Int64
			}
			seen.totalAhead += ahead.Int64
			seen.mayGoEarly = seen.mayGoEarly || driver.Mode(mode) != driver.Exclusive
		})
	})
	for id := range ids {
		if err == nil && s.waiting.markWoken(id) {
			s.client.Wake(id)
		}
	}
	return seen, err
}
