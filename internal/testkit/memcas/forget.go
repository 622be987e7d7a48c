package memcas

import (
	"context"
	"maps"
	"slices"
	"strconv"
)

// Snapshot makes what the store has now all that it will keep through a Forget.
func (s *Store) Snapshot() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.snapshot = maps.Clone(s.values)
}

// Forget begins a new incarnation with the values of the last Snapshot, or with none.
// No version of an earlier incarnation is good in it.
func (s *Store) Forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.values = map[string]versioned{}
	for _, key := range slices.Sorted(maps.Keys(s.snapshot)) {
		s.writes++
		s.values[key] = versioned{s.snapshot[key].value, strconv.Itoa(s.writes)}
	}
	s.incarnation++
	if s.disconnected != nil {
		close(s.disconnected)
		s.disconnected = nil
	}
}

// Forgetful is a Store that is also a caslock.Forgetful.
type Forgetful struct{ *Store }

// Incarnation implements caslock.Forgetful, without a round trip.
func (s Forgetful) Incarnation(context.Context) (name string, disconnected <-chan struct{}, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.disconnected == nil {
		s.disconnected = make(chan struct{})
	}
	return strconv.Itoa(s.incarnation), s.disconnected, nil
}
