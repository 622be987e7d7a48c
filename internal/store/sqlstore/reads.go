package sqlstore

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"

	"github.com/dibs/dibs/internal/driver"
)

const (
	// firstWindow is how much of a queue a transaction reads, unless it turns out to need
	// more. So a hand-off costs the same however many wait.
	firstWindow = 32
	wholeQueue  = math.MaxInt32
)

// read reads the locks' rows, their queues if those are short, the tombstones, the clock, the
// fingerprint and the token floor. It comes after the rows are locked, since any of them could be
// stale after a wait.
func (t *transaction) read(ctx context.Context) error {
	d := t.tx.dialect
	t.meta, t.locks = meta{}, make(map[string]*lock, len(t.names))
	var r row
	t.tx.Queue(t.tx.onPrimary(Statement{
		"SELECT " + d.fingerprintColumn() + ", " + d.lockColumns() + ", " + d.metaColumns() + " FROM {meta}, {locks} WHERE id = 1 AND name IN (?)",
		[]any{t.names}, slices.Concat([]any{&t.fingerprint}, r.dest(), t.meta.dest()), func() { t.locks[r.name] = &lock{row: r} },
	}))
	t.readTombstones()
	if d.singleWriter() { // a statement costs it more than a round trip does
		// A row without a token may replace one that was deleted from under its queue.
		hasQueue := func(name string) bool { l := t.locks[name]; return l != nil && (l.row.claims > 0 || l.row.Token == 0) }
		if err := t.tx.Send(ctx); err != nil || t.window == firstWindow && !slices.ContainsFunc(t.names, hasQueue) {
			return err
		}
	}
	return t.tx.Read(ctx, "SELECT "+d.claimColumns()+" FROM {claims} WHERE name IN (SELECT name FROM {locks} WHERE name IN (?) AND claims <= ?)",
		[]any{t.names, t.window}, r.dest(), func() {
			if l := t.locks[r.name]; l != nil {
				l.claims = append(l.claims, r)
			}
		})
}

// checkRead fails unless what read has found can be decided on.
func (t *transaction) checkRead() (err error) {
	if err := t.tx.checkMeta(t.meta); err != nil {
		return err
	}
	for _, name := range t.names {
		if t.locks[name] == nil {
			return driver.Invalidf("the table %s does not keep the name %q byte for byte: make it from the published schema", t.tx.dialect.Tables.Name, name)
		}
	}
	t.recovery, err = t.tx.dialect.recoveryAt(t.fingerprint, t.meta.now)
	return err
}

// readLongQueues reads a part of each queue that read has left out.
func (t *transaction) readLongQueues(ctx context.Context, window int) error {
	for _, name := range t.names {
		if l := t.locks[name]; l.row.claims > t.window {
			t.readLongQueue(l, window)
		}
	}
	return t.tx.Send(ctx)
}

// readLongQueue queues the reading of the holders, the first waiters, the last one, and the claims
// that the transaction is about. Of shared holders a few will do, as they will of the holders of a
// semaphore that has room for all.
func (t *transaction) readLongQueue(l *lock, window int) {
	name, ids := l.row.name, []string(nil)
	wanted, limit, holders := len(t.requests[name]), wholeQueue, wholeQueue
	for _, r := range t.requests[name] {
		ids, limit = append(ids, r.ID, cmp.Or(r.from, r.ID)), min(limit, r.Limit)
	}
	mayHaveRoom := l.row.Mode == driver.Permit && window == firstWindow && l.row.claims+wanted <= limit
	if mayHaveRoom || l.row.Mode == driver.Shared {
		holders = window / 8
	}
	l.claims, l.unreadAfter, l.unreadHolders = nil, 0, false
	from := ", " + t.tx.dialect.claimColumns() + " FROM {claims} WHERE "
	query := "SELECT * FROM (SELECT 1 AS part" + from + "name = ? AND place > 0 ORDER BY place LIMIT " + strconv.Itoa(window) + ") AS front" +
		" UNION ALL SELECT * FROM (SELECT 0 AS part" + from + "name = ? ORDER BY place DESC LIMIT 1) AS back" +
		" UNION ALL SELECT * FROM (SELECT 2 AS part" + from + "name = ? AND place = 0 ORDER BY place LIMIT " + strconv.Itoa(holders) + ") AS holders" +
		" UNION ALL SELECT 0" + from + "claim_id IN (?)"
	var r row
	var part int
	var endOfFront, endOfQueue int64
	t.tx.Queue(t.tx.onPrimary(Statement{query, []any{name, name, name, slices.Compact(ids)}, append([]any{&part}, r.dest()...), func() {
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
		l.unreadHolders, l.unreadAfter = holders == 0, 0
		if endOfFront < endOfQueue {
			l.unreadAfter = endOfFront
		}
	}}))
	if mayHaveRoom { // the lock's own count is only a hint (G1)
		var count, smallest int
		t.tx.Queue(t.tx.onPrimary(Statement{
			"SELECT count(*), COALESCE(min(permits), 0) FROM {claims} WHERE name = ?", []any{name}, []any{&count, &smallest},
			func() { l.hasRoom = count+wanted <= min(limit, smallest) },
		}))
	}
}
