package casstore

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/driver/lockstate"
	"github.com/dibs/dibs/internal/store/background"
	"github.com/dibs/dibs/internal/store/recovery"
)

// Forgetful is caslock.Forgetful.
//
// A change reads its Lock, then asks for the incarnation, then swaps. A version is good only
// in the incarnation that gave it, so a swap that succeeds was made in the one that was checked.
type Forgetful interface {
	Incarnation(ctx context.Context) (name string, disconnected <-chan struct{}, err error)
}

// incarnations is a client's knowledge of a Forgetful store.
type incarnations struct {
	*recovery.Tracker              // nil if there is no recovery
	lastClock         atomic.Int64 // the store's time at the last reading, in Unix microseconds
	disconnected      atomic.Value // the last channel that the store gave
}

// Capabilities implements driver.Driver.
func (s *Store) Capabilities() driver.Capabilities {
	if !s.forgets() {
		return driver.Capabilities{Tickets: true}
	}
	return driver.Capabilities{Tickets: true, Recovery: s.Recovery}
}

func (s *Store) forgets() bool {
	_, is := s.Values.(Forgetful)
	return is
}

// CheckIncarnation implements driver.Driver.
func (s *Store) CheckIncarnation(ctx context.Context) error {
	return s.call(ctx, func(ctx context.Context) error {
		if same, err := s.isAsRemembered(ctx, true); same || err != nil {
			return err
		}
		return s.check(ctx)
	})
}

// Restore implements driver.Driver.
func (s *Store) Restore(_ context.Context, holders []driver.Holder) []driver.Renewal {
	renewals, deadline := make([]driver.Renewal, len(holders)), time.Now().Add(driver.CallTimeout)
	background.Each(len(holders), maxRenewing, func(i int) {
		holder, held := holders[i], false
		err := s.apply(holder.Name, &op{renews: true, restores: true, deadline: deadline, decide: func(d *draft) error {
			held = false
			if s.hasTombstone(holder.ID) {
				return nil
			}
			d.prolong(holder.ID, holder.TTL)
			held = d.Restore(&d.change, holder)
			if held {
				d.token = max(d.token, holder.Token)
			}
			return nil
		}})
		renewals[i] = driver.Renewal{Held: held && err == nil, Err: err}
	})
	return renewals
}

func (s *Store) check(ctx context.Context) error {
	_, err := s.incarnations.Check(ctx, &markServer{store: s})
	return err
}

// checkFirst checks the incarnation before a client's first change, which would otherwise be
// decided twice.
func (s *Store) checkFirst(ctx context.Context) error {
	if s.incarnations.Tracker == nil || s.incarnations.Remembered().Incarnation != "" {
		return nil
	}
	return s.check(ctx)
}

func (s *Store) readClockAndIncarnation(ctx context.Context) (reading, error) {
	// The first client at an empty store takes it for new. Until the recovery time has passed, a
	// client that remembers an earlier incarnation can still begin a recovery, so the mark is read
	// again.
	young := s.incarnations.lastClock.Load() < s.incarnations.Remembered().Since.Add(s.Recovery).UnixMicro()

	var same bool
	var sameErr error
	var asking sync.WaitGroup
	asking.Go(func() { same, sameErr = s.isAsRemembered(ctx, young) })
	clock, err := s.clock(ctx)
	asking.Wait()
	err = cmp.Or(err, sameErr)
	if err == nil && !same {
		err = s.check(ctx)
	}
	if err != nil {
		return clock, err
	}
	s.incarnations.lastClock.Store(clock.Now.UnixMicro())
	clock.Recovery = s.incarnations.Remembered().Recovery(clock.Now)
	return clock, nil
}

// mayBeRestored reports whether a holder that the store lacks can still come back.
func (s *Store) mayBeRestored(ctx context.Context) bool {
	if s.incarnations.Tracker == nil {
		return false
	}
	clock, err := s.readClockAndIncarnation(ctx)
	return err != nil || clock.Recovery > 0
}

// isAsRemembered compares the incarnation, and perhaps the whole mark, with the last check's.
func (s *Store) isAsRemembered(ctx context.Context, readMark bool) (bool, error) {
	remembered := s.incarnations.Remembered()
	name, err := s.incarnation(ctx)
	if err != nil || name != remembered.Incarnation {
		return false, err
	}
	if !readMark {
		return true, nil
	}
	stored, _, err := s.Values.Get(ctx, s.Keys.mark())
	return string(stored) == recovery.Encode(remembered), err
}

// incarnation returns the store's name for it, made fit for a mark.
func (s *Store) incarnation(ctx context.Context) (string, error) {
	name, disconnected, err := s.Values.(Forgetful).Incarnation(ctx)
	if err != nil {
		return "", err
	}
	if name == "" {
		return "", errors.New("the store gave its incarnation no name")
	}
	if disconnected != nil && s.incarnations.disconnected.Swap(disconnected) != disconnected {
		s.background.Go(func() {
			select {
			case <-disconnected:
				s.client.Disconnected()
			case <-s.open.Done():
			}
		})
	}
	return url.QueryEscape(name), nil
}

func (s *Store) diagnoseRecovery(ctx context.Context) []driver.Finding {
	if !s.forgets() {
		return nil
	}
	return []driver.Finding{recovery.Diagnose(ctx, &markServer{store: s}, s.Recovery)}
}

// markServer is the recovery.Server for one check.
type markServer struct {
	store   *Store
	version string // of the mark, as last observed
}

// Observe reads the mark first, so that its version binds the swap to the incarnation.
func (m *markServer) Observe(ctx context.Context) (seen lockstate.Observation, err error) {
	var stored []byte
	if stored, m.version, err = m.store.Values.Get(ctx, m.store.Keys.mark()); err != nil {
		return seen, err
	}
	if seen.Mark, err = recovery.Decode(string(stored)); err != nil {
		return seen, err
	}
	if seen.Incarnation, err = m.store.incarnation(ctx); err != nil {
		return seen, err
	}
	clock, err := m.store.clock(ctx)
	if err != nil {
		return seen, err
	}
	m.store.incarnations.lastClock.Store(clock.Now.UnixMicro())
	seen.Now = clock.Now.Add(clock.Slack) // a recovery counts from the latest that it can be
	return seen, nil
}

// SwapMark sends again after a lost reply. If the first took effect, the check looks again and finds it.
func (m *markServer) SwapMark(ctx context.Context, _ lockstate.Observation, next lockstate.Mark) (bool, error) {
	return m.store.swapRepeatedly(ctx, m.store.Keys.mark(), m.version, []byte(recovery.Encode(next)))
}
