package sqlstore

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// FastPaths make the commonest calls without a transaction. They pass over the rows where
// a transaction has to decide, and do nothing if the format is not Format. Those that
// grant, confirm or hand off a lock also do nothing unless Session.MayGrant holds.
//
// Those that take Claims never wait for a row: they pass over it, or fail as Blocked.
// Join and HandOff are a Script each. They lock the lock's row before they read anything else,
// and return nil if they changed nothing. Given a SignalChange, they make it in the same round trip.
//
// Their clock may be stale, which is safe: it makes a lock look held for longer,
// and a new deadline is still a full TTL from when the client sent the call.
type FastPaths interface {
	// TakeIdle grants locks whose rows have no live holder and no rows in the claim table.
	// All get the clock as their token, provided that is above their last. It grants
	// no claim whose tombstone is committed by the time that it has locked the row.
	TakeIdle(ctx context.Context, db Session, claims Claims) (taken, token int64, err error)

	// TakeNew is TakeIdle for names that have no row. It may take idle ones too, and reports
	// whether any name was new.
	TakeNew(ctx context.Context, db Session, claims Claims) (taken, token int64, anyNew bool, err error)

	// Free releases live holders whose locks have no rows in the claim table. It returns
	// the IDs of all that it may have released, also with an error.
	Free(ctx context.Context, db Session, claims Claims) (freed int64, live []string, err error)

	// Extend renews live holders. It never shortens a deadline, since a later renewal
	// may have overtaken it.
	Extend(ctx context.Context, db Session, claims Claims) (extended int64, err error)

	// Confirm is Extend for one claim. It returns the claim's token, or else 0.
	Confirm(ctx context.Context, db Session, claim Claims) (token int64, err error)

	// FirstRecords stores the records of live holders whose names have no row in the
	// record table. It returns the IDs of those holders.
	FirstRecords(ctx context.Context, db Session, claims Claims, values [][]byte, keeps []time.Duration) ([]string, error)

	// Join appends a claim that is new to the store and has no tombstone, if its lock
	// has a live exclusive holder. It need not be durable.
	Join(ctx context.Context, db Session, req driver.Request, first *SignalChange) (*Holder, error)

	// HandOff releases a live exclusive holder if the first waiter is live and exclusive,
	// and gives the lock to that waiter. It signals the hand-off, unless to the same client.
	// With a SignalChange it takes the hand-off's Receipt, and releases nothing if there is no hand-off.
	HandOff(ctx context.Context, db Session, holder driver.Request, after *SignalChange) (*Successor, error)
}

// Claims are exclusive claims on different names, sorted by name. They have the same TTL and owner
// if the fast path stores those.
type Claims struct {
	Names, IDs []string
	TTL        time.Duration // the longest
	Owner      driver.Owner
}

// choose splits requests into those that one fast path can serve and the rest. fit says whether a
// request may be chosen, and alike whether two may be chosen together.
func (s *Store) choose(requests []*request, fit func(*request) bool, alike func(a, b *request) bool) (claims Claims, chosen, rest []*request) {
	for _, r := range requests {
		eligible := s.dialect.FastPaths != nil && r.Mode == driver.Exclusive && !r.wasBlocked
		if eligible && fit(r) && (len(chosen) == 0 || alike(chosen[0], r)) {
			chosen = append(chosen, r)
		} else {
			rest = append(rest, r)
		}
	}
	slices.SortStableFunc(chosen, func(a, b *request) int { return cmp.Compare(a.Name, b.Name) })
	distinct := chosen[:0]
	for _, r := range chosen {
		if n := len(distinct); n > 0 && distinct[n-1].Name == r.Name {
			rest = append(rest, r)
			continue
		}
		distinct = append(distinct, r)
		claims = Claims{append(claims.Names, r.Name), append(claims.IDs, r.ID), max(claims.TTL, r.TTL), r.Owner}
	}
	return claims, distinct, rest
}

func anyRequest(*request) bool { return true }

func anyTerms(_, _ *request) bool { return true }

// take is the fast path for Acquire. If it serves only some claims, the transaction finds
// those granted, as it does for any replay.
func (s *Store) take(ctx context.Context, db Session, requests []*request) ([]*request, error) {
	if s.dialect.checked.Load().recovering() { // only a transaction can tell the client how long the recovery lasts
		return requests, nil
	}
	if len(requests) == 1 {
		switch p, waits := s.waiting.get(requests[0].ID); {
		case p.woken:
			return s.confirm(ctx, db, requests)
		case waits:
			return s.heartbeat(ctx, db, requests)
		case s.contended.has(requests[0].Name):
			return s.join(ctx, db, requests)
		}
	}
	claims, chosen, rest := s.choose(requests,
		func(r *request) bool {
			_, waits := s.waiting.get(r.ID)
			return !waits && !s.contended.has(r.Name)
		},
		func(a, b *request) bool { return a.TTL == b.TTL && a.Owner == b.Owner })
	if len(chosen) == 0 {
		return requests, nil
	}
	taken, token, err := s.takeIdleOrNew(ctx, db, claims)
	for _, r := range chosen {
		r.maybeStored = r.maybeStored || taken > 0
	}
	if err == nil && taken == 0 {
		return s.join(ctx, db, requests)
	}
	if err != nil || taken != int64(len(chosen)) {
		return requests, err
	}
	for _, r := range chosen {
		r.reply = driver.Reply{Granted: true, Token: token / TokenUnit}
	}
	return rest, nil
}

// takeIdleOrNew tries TakeIdle and TakeNew, beginning with the one that worked last.
func (s *Store) takeIdleOrNew(ctx context.Context, db Session, claims Claims) (taken, token int64, err error) {
	first := s.newNames.Load()
	for _, areNew := range [2]bool{first, !first} {
		if areNew {
			taken, token, areNew, err = s.dialect.FastPaths.TakeNew(ctx, db, claims)
		} else {
			taken, token, err = s.dialect.FastPaths.TakeIdle(ctx, db, claims)
		}
		if err != nil || taken > 0 {
			s.newNames.Store(err == nil && (areNew || taken < int64(len(claims.IDs))))
			break
		}
	}
	return taken, token, err
}

// confirm is the fast path for a single claim that seems to have been handed the lock.
func (s *Store) confirm(ctx context.Context, db Session, single []*request) ([]*request, error) {
	claim, chosen, _ := s.choose(single, anyRequest, anyTerms)
	if len(chosen) == 0 {
		return single, nil
	}
	token, err := s.dialect.FastPaths.Confirm(ctx, db, claim)
	if err != nil || token == 0 {
		return single, err
	}
	single[0].reply = driver.Reply{Granted: true, Token: token / TokenUnit}
	return nil, nil
}

// maxShortQueue is the longest queue in which a single writer stores every heartbeat.
const maxShortQueue = 8

// heartbeat is the fast path for the heartbeat of a single waiter. Behind a live exclusive holder
// there is nothing to decide, so it does not lock the lock's row, which hand-offs need. It writes
// the send time and the deadline together, so a hand-off that races with it sees a matching pair.
func (s *Store) heartbeat(ctx context.Context, db Session, single []*request) ([]*request, error) {
	r, d := single[0], s.dialect
	holder, l, m, err := s.readHolder(ctx, db, r)
	if err != nil || holder == nil || l.row.claims == 0 {
		return single, err
	}
	// With a single writer, a waiter skips the write while its place has time to spare. The heartbeats
	// of a long queue would otherwise keep the holder from the write lock.
	p, _ := s.waiting.get(r.ID)
	left := time.Until(p.until)
	if left > r.PlaceTTL() { // it asks for less time than it has, so this is no plain heartbeat
		left = 0
	}
	r.unwritten = d.singleWriter() && l.row.claims > maxShortQueue && left > r.PlaceTTL()*3/4
	if !r.unwritten {
		var kept int64
		err := s.serialize(ctx, s.writer, func() (err error) {
			kept, err = d.Heartbeat(ctx, db, Heartbeat{r.ID, r.Sent, d.timeArg(m.now), d.timeArg(m.now.Add(r.PlaceTTL()))})
			return err
		})
		r.unwritten = s.dialect.fault(err) == Contention && left > r.PlaceTTL()/2
		if !r.unwritten && (err != nil || kept == 0) {
			return single, err
		}
	}
	r.reply = driver.Reply{Holder: holder, RetryIn: holder.Remaining}
	return nil, nil
}

// readHolder returns the live exclusive holder of r's lock, unless that is r or a transaction has to decide.
func (s *Store) readHolder(ctx context.Context, db Session, r *request) (holder *driver.Entry, l lock, m meta, err error) {
	d := s.dialect
	query := "SELECT " + d.lockColumns() + ", " + d.metaColumns() + " FROM {meta}, {locks} WHERE id = 1 AND name = ? AND " + db.MayGrant()
	if err := db.Read(ctx, query, []any{r.Name, db.Fingerprint()}, append(l.row.dest(), m.dest()...), func() {}); err != nil {
		return nil, l, m, err
	}
	state := l.state()
	holders := state.Status(m.now, r.Name).Holders
	if db.checkMeta(m) != nil || len(holders) == 0 || holders[0].ID == r.ID {
		return nil, l, m, nil
	}
	return &holders[0], l, m, nil
}

// free is the fast path for Release.
func (s *Store) free(ctx context.Context, db Session, requests []*request) (_ []*request, err error) {
	contended := s.mayUseQueuePath(requests) && s.contended.has(requests[0].Name)
	if contended {
		requests, err = s.handOff(ctx, db, requests)
		if err != nil || len(requests) == 0 {
			return requests, err
		}
	}
	claims, chosen, rest := s.choose(requests, func(r *request) bool { return !r.leavesTombstone && (contended || !s.contended.has(r.Name)) }, anyTerms)
	if len(chosen) == 0 {
		return requests, nil
	}
	freed, live, err := s.dialect.FastPaths.Free(ctx, db, claims)
	for _, r := range chosen {
		if slices.Contains(live, r.ID) {
			r.wasLive = true
			s.contended.remove(r.Name)
		} else {
			rest = append(rest, r)
		}
	}
	switch {
	case err != nil || freed != int64(len(live)):
		return requests, err
	case freed == 0 && !contended:
		return s.handOff(ctx, db, requests)
	}
	return rest, nil
}

// extend is the fast path for Renew.
func (s *Store) extend(ctx context.Context, db Session, requests []*request) ([]*request, error) {
	claims, chosen, rest := s.choose(requests, anyRequest, func(a, b *request) bool { return a.TTL == b.TTL })
	if len(chosen) == 0 {
		return requests, nil
	}
	if extended, err := s.dialect.FastPaths.Extend(ctx, db, claims); err != nil || extended != int64(len(chosen)) {
		return requests, err
	}
	return rest, nil
}
