package sqlstore

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/driver/lockstate"
)

const (
	// firstWindow is how much of a queue a transaction reads, unless it turns out to need
	// more. So a hand-off costs the same however many wait.
	firstWindow = 32
	wholeQueue  = math.MaxInt32
)

// transaction applies a batch of requests to the rows of their names.
type transaction struct {
	requests map[string][]*request // by name, in the order of arrival
	names    []string              // sorted, so that all clients make rows in one order
	blocked  map[string]bool       // the names that were set aside, and are not in names
	wait     time.Duration         // for the row of its one name, or 0
	sweeping bool                  // idle rows are deleted

	tx         Session
	meta       meta
	recovery   time.Duration // how much of it is left
	locks      map[string]*lock
	tombstoned map[string]bool // the IDs that have a tombstone
	handOffs   []driver.HandOff
}

func newTransaction(requests []*request, wait time.Duration) *transaction {
	t := &transaction{requests: map[string][]*request{}, blocked: map[string]bool{}, wait: wait}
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
	work := func(tx Session) error {
		if err := t.apply(ctx, tx); err != nil || s.dialect.Signals == nil {
			return err
		}
		for remote := range slices.Chunk(slices.DeleteFunc(slices.Clone(t.handOffs), s.isLocal), maxRows) {
			if err := s.dialect.Signals.Send(ctx, tx, remote); err != nil {
				return err
			}
		}
		return nil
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
	if err := t.readLocks(ctx); err != nil {
		return err
	}
	window := firstWindow
	if t.sweeping {
		window = wholeQueue
	}
	for {
		if err := t.readClaims(ctx, window); err != nil {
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

func (t *transaction) readClaims(ctx context.Context, window int) error {
	var short []string
	for _, name := range t.names {
		l := t.locks[name]
		l.claims, l.unreadAfter, l.unreadHolders = nil, 0, false
		// A row without a token may replace one that was deleted from under its queue.
		if l.row.claims > window {
			if err := t.readLongQueue(ctx, l, window); err != nil {
				return err
			}
		} else if l.row.claims > 0 || l.row.Token == 0 || t.sweeping {
			short = append(short, name)
		}
	}
	if len(short) == 0 {
		return nil
	}
	var r row
	query := "SELECT " + t.tx.dialect.claimColumns() + " FROM {claims} WHERE name IN " + Params(len(short))
	return t.tx.Read(ctx, query, Args(short), r.dest(), func() {
		if l := t.locks[r.name]; l != nil {
			l.claims = append(l.claims, r)
		}
	})
}

// readLongQueue reads the holders, the first waiters, the last one, and the
// claims that the transaction is about. Of shared holders a few will do.
func (t *transaction) readLongQueue(ctx context.Context, l *lock, window int) error {
	name := l.row.name
	args := []any{name, name, name}
	for _, r := range t.requests[name] {
		args = append(args, r.ID, cmp.Or(r.from, r.ID))
	}
	holders := wholeQueue
	if l.row.Mode == driver.Shared {
		holders = window / 8
	}
	from := ", " + t.tx.dialect.claimColumns() + " FROM {claims} WHERE "
	query := "SELECT * FROM (SELECT 1 AS part" + from + "name = ? AND place > 0 ORDER BY place LIMIT " + strconv.Itoa(window) + ") AS front" +
		" UNION ALL SELECT * FROM (SELECT 0 AS part" + from + "name = ? ORDER BY place DESC LIMIT 1) AS back" +
		" UNION ALL SELECT * FROM (SELECT 2 AS part" + from + "name = ? AND place = 0 ORDER BY place LIMIT " + strconv.Itoa(holders) + ") AS holders" +
		" UNION ALL SELECT 0" + from + "claim_id IN " + Params(2*len(t.requests[name]))
	var r row
	var part int
	var endOfFront, endOfQueue int64
	err := t.tx.Read(ctx, query, args, append([]any{&part}, r.dest()...), func() {
		if r.name != name {
			return
		}
		l.claims, endOfQueue = append(l.claims, r), max(endOfQueue, r.place)
		switch part {
		case 1:
			endOfFront = max(endOfFront, r.place)
		case 2:
			holders--
		}
	})
	l.unreadHolders = holders == 0
	if endOfFront < endOfQueue {
		l.unreadAfter = endOfFront
	}
	return err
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
		if t.sweeping && state.Idle() && lastToken <= t.meta.floor {
			c.deletedLocks = append(c.deletedLocks, name)
		} else if summary != l.row {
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
	if err := t.tx.upsert(ctx, lockTable, lockTable.columns[1:], locks); err != nil {
		return err
	}
	if err := t.tx.upsert(ctx, claimTable, claimTable.columns[1:], claims); err != nil {
		return err
	}
	if err := t.tx.delete(ctx, claimTable, c.deletedClaims, ""); err != nil {
		return err
	}
	if err := t.tx.delete(ctx, lockTable, c.deletedLocks, ""); err != nil {
		return err
	}
	if err := t.writeTombstones(ctx); err != nil {
		return err
	}
	return t.writeRecords(ctx)
}
