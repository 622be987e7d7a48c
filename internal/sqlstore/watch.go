package sqlstore

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

const (
	minPollPause = time.Millisecond

	// pollBackoff divides the time waited to give the pause between polls, so
	// polling adds at most that share to a wait.
	pollBackoff = 8

	relistenPause = time.Second
)

// waiting is the client's claims that stand in a queue.
type waiting struct {
	changed   chan struct{} // a poll is due
	listening atomic.Bool   // hand-offs are signalled

	mu     sync.Mutex
	claims map[string]place // by ID
	moved  time.Time        // when a claim last came or went
}

type place struct {
	name  string
	until time.Time // without another heartbeat
}

func (w *waiting) add(req driver.Request) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	if _, known := w.claims[req.ID]; !known {
		w.moved = now
		if !w.listening.Load() {
			w.poke()
		}
	}
	w.claims[req.ID] = place{req.Name, now.Add(req.PlaceTTL())}
}

func (w *waiting) poke() {
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

func (w *waiting) has(id string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, known := w.claims[id]
	return known
}

func (w *waiting) remove(id string) (known bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, known = w.claims[id]; known {
		delete(w.claims, id)
		w.moved = time.Now()
	}
	return known
}

// names returns the locks that are waited for, and how long nothing has moved.
func (w *waiting) names() (names []string, still time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(w.claims, func(_ string, p place) bool { return p.until.Before(now) })
	for _, p := range w.claims {
		names = append(names, p.name)
	}
	slices.Sort(names)
	return slices.Compact(names), now.Sub(w.moved)
}

// watch starts what tells the client of hand-offs from other clients.
func (s *Store) watch() {
	s.spawn(s.keepPolling)
	if s.dialect.Signals != nil {
		s.spawn(s.keepListening)
	}
}

func (s *Store) granted(handOff driver.HandOff) {
	s.waiting.remove(handOff.ID)
	s.client.Granted(handOff)
}

func (s *Store) keepListening() {
	for {
		err := s.dialect.Signals.Listen(s.open, s.client.ID(), func() {
			s.waiting.listening.Store(true)
			s.waiting.poke() // for what was handed off before
		}, s.granted)
		s.waiting.listening.Store(false)
		s.waiting.poke()
		if errors.Is(err, errors.ErrUnsupported) || !sleep(s.open, relistenPause) {
			return
		}
	}
}

// keepPolling asks for all of the client's waiters at once, while there are any
// and no signals reach it.
func (s *Store) keepPolling() {
	var due <-chan time.Time
	for {
		select {
		case <-s.open.Done():
			return
		case <-s.waiting.changed:
		case <-due:
		}
		due = nil
		start := time.Now()
		names, still := s.waiting.names()
		if len(names) == 0 {
			continue
		}
		pause := min(still/pollBackoff, s.dialect.MaxPollPause)
		if err := s.poll(names); err != nil {
			pause = s.dialect.MaxPollPause
		}
		rest := max(minPollPause, min(2*time.Since(start), s.dialect.MaxPollPause)) // however often it is poked
		if sleep(s.open, rest) && !s.waiting.listening.Load() {
			due = time.After(pause - rest)
		}
	}
}

// poll wakes the waiters that now hold their locks. They confirm that with a
// write, because a read can show a commit that is not yet durable.
func (s *Store) poll(names []string) error {
	own := []string{s.client.ID(), s.client.ID() + "g"} // bounds for the client's claim IDs
	return s.call(s.open, func(ctx context.Context) error {
		for chunk := range slices.Chunk(names, maxRows) {
			where := " WHERE name IN " + Marks(len(chunk))
			query := "SELECT claim_id FROM {locks}" + where +
				" UNION ALL SELECT claim_id FROM {claims}" + where + " AND place = 0 AND claim_id BETWEEN ? AND ?"
			holders, err := s.pool.texts(ctx, query, Args(chunk, chunk, own)...)
			if err != nil {
				return err
			}
			for _, id := range holders {
				if s.waiting.has(id) {
					s.client.Wake(id)
				}
			}
		}
		return nil
	})
}
