package memstore

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/driver/lockstate"
)

// Snapshot is a store's data at one time.
type Snapshot data

// Snapshot copies what the store has now.
func (m *Memory) Snapshot() Snapshot {
	m.mu.Lock()
	defer m.mu.Unlock()
	kept := Snapshot{map[string]*lockstate.State{}, maps.Clone(m.records), maps.Clone(m.tombstones), m.mark}
	for name, lock := range m.locks {
		kept.locks[name] = &lockstate.State{Holders: slices.Clone(lock.Holders), Waiters: slices.Clone(lock.Waiters)}
	}
	return kept
}

// RollBack begins a new incarnation that has only kept, which it uses up: that of a
// restart, or else of a failover.
func (m *Memory) RollBack(kept Snapshot, restart bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.incarnation++
	m.data, m.started = data(kept), time.Time{}
	if restart {
		m.started = time.Now()
	}
}

// Observe implements recovery.Server.
func (m *Memory) Observe(context.Context) (lockstate.Observation, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return lockstate.Observation{Now: time.Now(), Incarnation: strconv.Itoa(m.incarnation), Started: m.started, Mark: m.mark}, nil
}

// SwapMark implements recovery.Server.
func (m *Memory) SwapMark(_ context.Context, seen lockstate.Observation, next lockstate.Mark) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.mark != seen.Mark {
		return false, nil
	}
	m.mark = next
	return true, nil
}

func (s *store) Capabilities() driver.Capabilities {
	return driver.Capabilities{Tickets: true, Recovery: s.recoveryTime}
}

func (s *store) CheckIncarnation(ctx context.Context) error {
	_, err := s.tracker.Check(ctx, s.Memory)
	return err
}

// lockChecked takes mu in an incarnation that this client has checked.
func (s *store) lockChecked() {
	for s.recoveryTime > 0 {
		checked := s.tracker.Remembered().Incarnation
		s.mu.Lock()
		if checked == strconv.Itoa(s.incarnation) {
			return
		}
		s.mu.Unlock()
		_ = s.CheckIncarnation(context.Background()) // memory does not fail
	}
	s.mu.Lock()
}

func (s *store) Restore(_ context.Context, holders []driver.Holder) []driver.Renewal {
	results := make([]driver.Renewal, len(holders))
	for i, holder := range holders {
		results[i].Err = s.change(holder.Name, func(lock *lockstate.State, change *lockstate.Change) {
			results[i].Held = !s.tombstones[holder.ID].After(change.Now) && lock.Restore(change, holder)
			if results[i].Held {
				s.lastToken = max(s.lastToken, holder.Token)
			}
		})
	}
	return results
}
