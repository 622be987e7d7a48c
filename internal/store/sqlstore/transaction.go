package sqlstore

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/driver/lockstate"
)

// transaction applies a batch of requests to the rows of their names.
type transaction struct {
	requests map[string][]*request // by name, in the order of arrival
	names    []string              // sorted, so that all clients make rows in one order
	blocked  map[string]bool       // the names that were set aside, and are not in names
	wait     time.Duration         // for the row of its one name, or 0
	window   int                   // the longest queue that is read whole

	tx          Session
	meta        meta
	fingerprint string
	recovery    time.Duration // how much of it is left
	locks       map[string]*lock
	tombstoned  map[string]bool // the IDs that have a tombstone
	handOffs    []driver.HandOff
}

func newTransaction(requests []*request, wait time.Duration) *transaction {
	t := &transaction{requests: map[string][]*request{}, blocked: map[string]bool{}, wait: wait, window: firstWindow}
	for _, r := range requests {
		t.requests[r.Name] = append(t.requests[r.Name], r)
	}
	t.names = slices.Sorted(maps.Keys(t.requests))
	return t
}

// all returns the requests that are not blocked.
func (t *transaction) all() (requests []*request) {
	for _, name := range t.names {
		requests = append(requests, t.requests[name]...)
	}
	return requests
}

// run commits a transaction and signals its hand-offs.
func (s *Store) run(ctx context.Context, db Session, t *transaction) error {
	if slices.ContainsFunc(t.all(), func(r *request) bool { return r.record != nil }) {
		db = db.forValues()
	}
	work := func(tx Session) error {
		err := t.apply(ctx, tx)
		if remote := slices.DeleteFunc(slices.Clone(t.handOffs), s.isLocal); len(remote) > 0 && s.dialect.Signals != nil {
			tx.Queue(s.dialect.Signals.Signal(remote))
		}
		return err
	}
	if err := s.whenChecked(ctx, db, func() error { return s.transact(ctx, db, work) }); err != nil {
		return err
	}
	for name, l := range t.locks {
		s.setContended(name, l.contended)
	}
	for _, handOff := range t.handOffs {
		if s.isLocal(handOff) {
			s.granted(handOff)
		}
	}
	return nil
}

const maxContended = 1024

func (s *Store) setContended(name string, contended bool) {
	if !contended {
		s.contended.remove(name)
		return
	}
	remembered := s.contended.has(name) || s.contended.add(name, maxContended)
	if !remembered { // the set is full, and it is only a hint
		s.contended.clear()
	}
}

func (s *Store) isLocal(h driver.HandOff) bool { return driver.ClientOf(h.ID) == s.client.ID() }

func (t *transaction) apply(ctx context.Context, tx Session) error {
	t.tx = tx
	if err := t.lockNames(ctx); err != nil || len(t.names) == 0 {
		return err
	}
	if err := t.checkRead(); err != nil {
		return err
	}
	for window := firstWindow; ; {
		if err := t.readLongQueues(ctx, window); err != nil {
			return err
		}
		c, decided := t.decide()
		if !decided {
			window *= 8
			continue
		}
		locked, err := t.lockClaims(ctx, c)
		if err != nil {
			return err
		}
		if locked {
			return t.write(ctx, c)
		}
	}
}

// decide applies the requests to the rows that were read. It reports false if it needs more of
// them.
func (t *transaction) decide() (c changes, decided bool) {
	var lastToken int64
	rules := lockstate.Change{Now: t.meta.now, Recovery: t.recovery, NextToken: func() int64 {
		lastToken = nextToken(lastToken, t.meta.floor, t.meta.now)
		return lastToken / TokenUnit
	}}
	for _, name := range t.names {
		l := t.locks[name]
		state := l.state()
		lastToken = l.row.Token
		for _, r := range t.requests[name] {
			if !r.addsClaim() || !t.tombstoned[r.ID] {
				r.decide(&state, &rules)
			}
			if !r.missing { // later tokens are above a restored one
				lastToken = max(lastToken, r.token*TokenUnit)
			}
		}
		state.Settle(&rules)
		if l.needsUnread(&state, rules.Now) {
			return c, false
		}
		summary := l.summary(&state, rules.Now, lastToken)
		summary.claims = c.addClaims(l, &state)
		l.contended = summary.claims > 0
		if summary != l.row {
			c.locks = append(c.locks, summary)
		}
	}
	t.handOffs = rules.HandOffs
	return c, true
}

func (t *transaction) write(ctx context.Context, c changes) error {
	var locks, claims []any
	for _, r := range c.locks {
		locks = t.tx.dialect.appendLock(locks, r)
	}
	for _, r := range c.claims {
		claims = t.tx.dialect.appendClaim(claims, r)
	}
	t.tx.upsert(lockTable, lockTable.columns[1:], locks)
	t.tx.upsert(claimTable, claimTable.columns[1:], claims)
	t.tx.delete(claimTable, c.deletedClaims, "")
	t.writeTombstones()
	return t.writeRecords(ctx)
}
