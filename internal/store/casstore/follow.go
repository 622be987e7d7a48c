package casstore

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

const (
	// Without a watch a waiter polls. For each claim ahead of it, it pauses for an eighth of the
	// time for which the holder has stayed the same.
	minPollPause = 2 * time.Millisecond
	maxPollPause = 200 * time.Millisecond
	maxFarPause  = 500 * time.Millisecond

	minRewatchPause = 250 * time.Millisecond
	maxRewatchPause = 30 * time.Second
)

// follower finds out when a client's waiters on one name are handed the lock.
type follower struct {
	waiting map[string]time.Time // by claim ID: until when, without another heartbeat
	wake    chan struct{}        // nil unless a goroutine follows
	ahead   int                  // how many changes its first waiter is from the lock, at least; 0 if not queued
	changes int                  // signalled since the last poll
	token   int64                // the Lock's, as last read
	movedAt time.Time            // when token changed
}

func (s *Store) await(req driver.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.retain(req.Name)
	if e.waiting == nil {
		e.waiting = map[string]time.Time{}
	}
	e.waiting[req.ID] = time.Now().Add(req.PlaceTTL() + driver.CallTimeout)
	s.release(e)
}

func (s *Store) stopAwaiting(req driver.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.entries[s.Keys.lock(req.Name)]; e != nil {
		delete(e.waiting, req.ID)
	}
}

// observe takes in a Lock that was read or written, and signals the hand-offs in it.
func (s *Store) observe(e *entry, at read) {
	s.mu.Lock()
	var handOffs []driver.HandOff
	e.last = at
	if at.version != "" {
		if at.Token != e.token {
			e.token, e.movedAt = at.Token, time.Now()
		}
		for _, c := range at.Holders {
			if _, waits := e.waiting[c.ID]; waits && e.wake != nil {
				delete(e.waiting, c.ID)
				handOffs = append(handOffs, driver.HandOff{ID: c.ID, Token: c.Token, Sent: c.Sent})
			}
		}
		s.notePosition(e, at.Waiters)
	}
	s.mu.Unlock()
	for _, handOff := range handOffs {
		s.client.Granted(handOff)
	}
}

// notePosition notes where the client stands in a queue. The caller holds mu.
func (s *Store) notePosition(e *entry, waiters []Claim) {
	first := slices.IndexFunc(waiters, func(c Claim) bool { return !e.waiting[c.ID].IsZero() })
	e.ahead = first + 1
	if first < 0 {
		return
	}
	if waiters[first].Mode != driver.Exclusive { // it may be granted with those ahead
		e.ahead = 1
	}
	if e.wake == nil {
		e.wake = make(chan struct{}, 1)
		e.users++
		s.background.Go(func() { s.follow(e) })
		if watcher, ok := s.Values.(Watcher); ok {
			s.startWatch.Do(func() { s.background.Go(func() { s.keepWatching(watcher) }) })
		}
	}
}

// follow polls a Lock for as long as the client waits for it.
func (s *Store) follow(e *entry) {
	var took time.Duration
	for s.awaitChange(e, took) {
		began := time.Now()
		ctx, cancel := context.WithTimeout(s.open, driver.CallTimeout)
		if s.ongoingCalls.Acquire(ctx, 1) == nil {
			if at, err := s.load(ctx, e.key, e.name); err == nil {
				s.observe(e, at)
			}
			s.ongoingCalls.Release(1)
		}
		cancel()
		took = time.Since(began)
	}
}

// awaitChange returns when a poll is due, or with false once nobody waits.
func (s *Store) awaitChange(e *entry, lastPollTook time.Duration) bool {
	for polled := time.Now(); ; {
		s.mu.Lock()
		maps.DeleteFunc(e.waiting, func(_ string, until time.Time) bool { return time.Now().After(until) })
		if len(e.waiting) == 0 || s.open.Err() != nil {
			e.wake = nil
			s.release(e)
			s.mu.Unlock()
			return false
		}
		pause, wake := e.pause(s.watching, lastPollTook)-time.Since(polled), e.wake
		if pause <= 0 {
			e.changes = 0
		}
		s.mu.Unlock()
		if pause <= 0 {
			return true
		}
		select {
		case <-wake:
		case <-time.After(min(pause, time.Second)):
		case <-s.open.Done():
		}
	}
}

// pause is the time from one poll to the next.
func (f *follower) pause(watching bool, lastPollTook time.Duration) time.Duration {
	ahead := max(f.ahead, 1)
	switch {
	case watching && f.changes >= ahead:
		return 0
	case watching && f.changes > 0:
		return maxFarPause
	case watching:
		return driver.MaxPlaceTTL // heartbeats read the Lock too
	}
	each := min(max(time.Since(f.movedAt)/8, lastPollTook/2, minPollPause), maxPollPause)
	return min(each*time.Duration(ahead), maxFarPause)
}

// keepWatching relies on a watch only after its first event, since a Watcher cannot say when it is
// ready.
func (s *Store) keepWatching(watcher Watcher) {
	background.KeepRunning(s.open, minRewatchPause, maxRewatchPause, func() {
		_ = watcher.Watch(s.open, s.Keys.scope(), func(key string) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.setWatching(true)
			if e := s.entries[key]; e != nil && e.wake != nil {
				e.changes++
				background.Notify(e.wake)
			}
		})
		s.mu.Lock()
		s.setWatching(false)
		s.mu.Unlock()
	})
}

// setWatching has every follower poll once, for what it has missed. The caller holds mu.
func (s *Store) setWatching(watching bool) {
	if s.watching == watching {
		return
	}
	s.watching = watching
	for _, e := range s.entries {
		e.changes += max(e.ahead, 1)
		background.Notify(e.wake)
	}
}
