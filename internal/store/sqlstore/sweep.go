package sqlstore

import (
	"context"
	"database/sql"
	"slices"
	"strconv"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/driver/lockstate"
	"github.com/dibs/dibs/internal/store/background"
)

const (
	sweepSize = 200

	// idleAfter spares the rows of names that are in steady use.
	idleAfter = time.Second

	minSweepPause = time.Second
	maxSweepPause = time.Minute

	// sweepGrace is how long Close lets a sweep go on. Without it, a store that only
	// short commands use would never be cleaned.
	sweepGrace = 200 * time.Millisecond
)

// keepSweeping cleans away what is idle or expired, at once and then less and
// less often while it finds nothing (G9).
func (s *Store) keepSweeping() {
	ctx, cancel := s.background.Outlast(sweepGrace)
	defer cancel()
	for pause := minSweepPause; ; {
		found, err := s.sweep(ctx)
		switch {
		case err == nil && found >= sweepSize && s.open.Err() == nil:
			continue
		case err == nil && found > 0:
			pause = minSweepPause
		}
		if !background.Sleep(s.open, pause) {
			return
		}
		pause = min(2*pause, maxSweepPause)
	}
}

// sweep is one bounded round. It returns how many rows it found to clean.
func (s *Store) sweep(ctx context.Context) (found int, err error) {
	err = s.within(ctx, lowPriority, driver.CallTimeout, func(ctx context.Context) error {
		return s.conns.useLater(ctx, func(conn *sql.Conn) error {
			db := s.pool.With(conn)
			m, err := db.readMeta(ctx)
			if err != nil {
				return err
			}
			locks, err := s.sweepLocks(ctx, db, m)
			if err != nil {
				return err
			}
			records, err := s.sweepRecords(ctx, db, m)
			found = locks + records
			return err
		})
	})
	return found, err
}

func (s *Store) sweepLocks(ctx context.Context, db Session, m meta) (found int, err error) {
	var requests []*request
	var name string
	var token, highest int64
	before := s.dialect.timeArg(m.now.Add(-idleAfter))
	query := limitToSweep("SELECT name, token FROM {locks} WHERE expires < ? UNION ALL SELECT name, 0 FROM {claims} WHERE expires < ?")
	err = db.Read(ctx, query, []any{before, before}, []any{&name, &token}, func() {
		requests = append(requests, &request{Request: driver.Request{Name: name}, decide: (*lockstate.State).Settle})
		highest = max(highest, token)
	})
	if err != nil || len(requests) == 0 {
		return 0, err
	}
	// The floor rises in a commit of its own: every grant reads it, so no client
	// may keep it locked.
	if highest > m.floor {
		if _, err := db.Exec(ctx, "UPDATE {meta} SET token_floor = ? WHERE id = 1 AND token_floor < ?", highest, highest); err != nil {
			return 0, err
		}
	}
	t := newTransaction(requests, 0)
	t.sweeping, t.window = true, wholeQueue
	err = s.run(ctx, db, t)
	return len(t.all()), err
}

func (s *Store) sweepRecords(ctx context.Context, db Session, m meta) (found int, err error) {
	now := s.dialect.timeArg(m.now)
	names, err := db.column(ctx, limitToSweep("SELECT name FROM {records} WHERE expires <= ?"), now)
	if err != nil || len(names) == 0 {
		return 0, err
	}
	err = s.transact(ctx, db, func(tx Session) error {
		missed := tx.lock(recordTable, names, 0)
		err := tx.Send(ctx)
		names = slices.DeleteFunc(names, func(name string) bool { return missed[name] })
		tx.delete(recordTable, names, " AND expires <= ?", now)
		return err
	})
	return len(names), err
}

// limitToSweep limits a query to what one round cleans.
func limitToSweep(query string) string {
	return "SELECT * FROM (" + query + " LIMIT " + strconv.Itoa(sweepSize) + ") AS stale"
}
