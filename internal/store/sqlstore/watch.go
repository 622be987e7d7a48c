package sqlstore

import (
	"context"
	"database/sql"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

// await has the client hear of the turn of a claim that is in its queue.
func (s *Store) await(r *request) {
	joined, first := s.waiting.add(r)
	s.startWatch.Do(s.watch)
	if first && r.queueLength > farBack && r.Mode == driver.Exclusive {
		s.mute(true)
	}
	s.signalLocks.want(r.ID, 0, r.PlaceTTL())
	if following := s.follow(r.ID); joined && !following && !s.waiting.listening.Load() {
		s.waiting.joined.Store(true)
		background.Notify(s.waiting.changed)
	}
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
	var start time.Time
	pace := newPace()
	for {
		select {
		case <-s.open.Done():
			return
		case <-s.waiting.changed:
			if s.waiting.joined.Swap(false) {
				start = time.Now()
				pace.moved = start
			}
		case <-due:
			start = time.Now()
		}
		due = nil
		if !background.Sleep(s.open, minPollPause-time.Since(start)) { // this bounds the rate of polls, however often it is woken
			return
		}
		ids := s.waiting.toPoll()
		start = time.Now()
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
	blockerColumn, d := "NULL", s.dialect
	if s.signalLocks != nil && s.signalLocks.work.Load() && len(ids) <= maxFollowing {
		blockerColumn = s.pool.BlockerColumn()
	}
	query := "SELECT claim_id, mode, " + d.aheadColumn(len(ids)) + ", " + blockerColumn + " FROM {claims} own WHERE claim_id BETWEEN ? AND ? AND place > 0"
	var id, mode string
	var ahead sql.NullInt64
	var blocker sql.NullString
	var blocked []string
	rows := 0
	err = s.within(s.open, ordinary, driver.CallTimeout, func(ctx context.Context) error {
		return s.conns.useLater(ctx, func(conn *sql.Conn) error {
			return s.pool.With(conn).Read(ctx, query, []any{s.client.ID(), s.client.ID() + "g"}, []any{&id, &mode, &ahead, &blocker}, func() {
				if !ids[id] {
					return
				}
				delete(ids, id)
				rows++
				if rows == 1 || ahead.Int64 < seen.fewestAhead {
					seen.fewestAhead = ahead.Int64
				}
				seen.totalAhead += ahead.Int64
				seen.mayGoEarly = seen.mayGoEarly || driver.Mode(mode) != driver.Exclusive
				s.waiting.update(id, func(p *place) { p.ahead, p.blocker = ahead.Int64, blocker.String })
				if blocker.String != "" {
					blocked = append(blocked, id)
				}
			})
		})
	})
	for id := range ids {
		if err == nil && s.waiting.markWoken(id) {
			s.client.Wake(id)
		}
	}
	for _, id := range blocked {
		s.follow(id)
	}
	return seen, err
}
