// Package memcas is a compare-and-swap store in memory, which can be slow, have a coarse clock and
// lose replies as real ones do.
package memcas

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// ErrReplyLost is the outcome of a swap that was made.
var ErrReplyLost = errors.New("the reply was lost")

// maxLosses is how many replies one call of dibs may lose and still succeed.
const maxLosses = 2

// Store is a caslock.Store without a watch. Set its fields before the first call.
type Store struct {
	RoundTrip time.Duration
	Tick      time.Duration // the clock moves in such steps
	LoseEvery int64         // one reply is lost of so many swaps, up to maxLosses for a context

	Gets, Swaps atomic.Int64

	mu       sync.Mutex
	values   map[string]versioned
	writes   int
	watchers []*watcher
	losses   map[context.Context]int

	snapshot     map[string]versioned
	incarnation  int
	disconnected chan struct{} // closed by Forget
}

type watcher struct {
	prefix  string
	changed func(key string)
}

type versioned struct {
	value   []byte
	version string
}

// call runs work halfway through a round trip.
func (s *Store) call(ctx context.Context, work func()) error {
	time.Sleep(s.RoundTrip / 2)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	s.mu.Lock()
	work()
	s.mu.Unlock()
	time.Sleep(s.RoundTrip / 2)
	return ctx.Err()
}

// Get implements caslock.Store.
func (s *Store) Get(ctx context.Context, key string) (value []byte, version string, err error) {
	s.Gets.Add(1)
	err = s.call(ctx, func() { value, version = bytes.Clone(s.values[key].value), s.values[key].version })
	return value, version, err
}

// Swap implements caslock.Store. As in Consul, the same bytes keep their version, and
// deleting an absent key succeeds.
func (s *Store) Swap(ctx context.Context, key, version string, value []byte) (next string, swapped bool, err error) {
	count := s.Swaps.Add(1)
	var told []func(string)
	err = s.call(ctx, func() {
		old := s.values[key]
		swapped = old.version == version || value == nil && old.version == ""
		if !swapped || bytes.Equal(old.value, value) {
			next = old.version
			return
		}
		if s.values == nil {
			s.values = map[string]versioned{}
		}
		s.writes++
		if value == nil {
			delete(s.values, key)
		} else {
			next = strconv.Itoa(s.writes)
			s.values[key] = versioned{bytes.Clone(value), next}
		}
		for _, w := range s.watchers {
			if strings.HasPrefix(key, w.prefix) {
				told = append(told, w.changed)
			}
		}
	})
	for _, changed := range told {
		changed(key)
	}
	if err == nil && s.LoseEvery > 0 && count%s.LoseEvery == 0 && s.mayLose(ctx) {
		return "", false, ErrReplyLost
	}
	return next, swapped, err
}

// mayLose bounds the replies that one call loses. While others swap too, every lost reply could
// otherwise fall to the same call.
func (s *Store) mayLose(call context.Context) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.losses == nil {
		s.losses = map[context.Context]int{}
	}
	s.losses[call]++
	return s.losses[call] <= maxLosses
}

// Keys implements caslock.Store.
func (s *Store) Keys(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		var keys []string
		if err := s.call(ctx, func() { keys = slices.Sorted(maps.Keys(s.values)) }); err != nil {
			yield("", err)
			return
		}
		for _, key := range keys {
			if strings.HasPrefix(key, prefix) && !yield(key, nil) {
				return
			}
		}
	}
}

// Now implements caslock.Store.
func (s *Store) Now(context.Context) (time.Time, time.Duration, error) {
	return time.Now().Truncate(s.Tick).Add(s.Tick / 2), s.Tick / 2, nil
}

// Watched is a Store that is also a caslock.Watcher.
type Watched struct{ *Store }

// Watch implements caslock.Watcher.
func (s Watched) Watch(ctx context.Context, prefix string, changed func(key string)) error {
	s.mu.Lock()
	own := &watcher{prefix, changed}
	s.watchers = append(s.watchers, own)
	s.mu.Unlock()
	<-ctx.Done()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watchers = slices.DeleteFunc(s.watchers, func(w *watcher) bool { return w == own })
	return ctx.Err()
}
