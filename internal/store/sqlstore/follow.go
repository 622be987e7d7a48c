package sqlstore

import (
	"context"
	"database/sql"
	"maps"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

const (
	// maxFollowing bounds the waiters that block on a connection each. With more, one poll serves all.
	maxFollowing = 3

	// A blocker that gives up waiting may release its signal lock a second late, if that is on the
	// connection on which it blocks. So a waiter looks again after this long for each one ahead of it.
	followPerPlace = 250 * time.Millisecond
)

// BlockerColumn selects, for the row "own" of the claim table, the claim that has to go last before
// its turn. It is empty unless that claim has a signal lock.
func (s Session) BlockerColumn() string {
	id := s.dialect.SignalLocks.IfTaken("claim_id")
	return "COALESCE((SELECT " + id + " FROM {claims} other WHERE other.name = own.name AND other.place < own.place AND other.expires > " + s.dialect.Now +
		" AND 'exclusive' IN (own.mode, other.mode) ORDER BY other.place DESC LIMIT 1), (SELECT " + id + " FROM {locks} WHERE name = own.name))"
}

// follow has a waiter block on its blocker's signal lock, in place of polling, until its next
// heartbeat at the latest. It reports whether that has begun.
func (s *Store) follow(id string) bool {
	onKept, ready := s.signalLocks.whereToBlock(id, s.conns.single.Load())
	if !ready || !onKept && !s.conns.canLend() {
		return false
	}
	p, begun := s.waiting.beginFollowing(id)
	if !begun {
		return false
	}
	until := p.askAt
	if lookAt := time.Now().Add(time.Duration(p.ahead) * followPerPlace); p.ahead > 0 && lookAt.Before(until) {
		until = lookAt
	}
	s.background.Go(func() {
		ctx, cancel := context.WithDeadline(s.open, until.Add(driver.CallTimeout))
		defer cancel()
		var token int64
		await := func(_ context.Context, conn *sql.Conn) (err error) {
			token, err = s.dialect.SignalLocks.Await(ctx, s.pool.With(conn), p.blocker, time.Until(until), p.Request)
			return err
		}
		var err error
		if onKept {
			err = s.conns.whenIdle(ctx, until, await)
		} else {
			err = s.conns.usePool(ctx, func(conn *sql.Conn) error { return await(ctx, conn) })
		}
		if token > 0 && err == nil {
			s.granted(driver.HandOff{ID: id, Token: token / TokenUnit, Sent: p.Sent})
		}
		s.waiting.endFollowing(id, time.Now().Before(until))
	})
	return true
}

// whereToBlock keeps a client that makes one call at a time on its single connection, unless that
// has another claim's signal lock, which could not be released meanwhile.
func (l *signalLocks) whereToBlock(id string, single bool) (onKept, ready bool) {
	if l == nil || !l.work.Load() {
		return false, false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(l.wanted)), maps.Keys(l.taken)) {
		single = single && (name == id || len(name) != driver.IDLength) // a receipt's name is longer
	}
	return single, !single || l.taken[id]
}
