package sqlstore

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/driver/lockstate"
)

// maxBatchedRecord keeps a batch's statement below what servers allow by default.
const maxBatchedRecord = 8 << 10

// record is what a Record call wants stored.
type record struct {
	value []byte
	keep  time.Duration
	ours  bool // the stored record is this claim's
}

// Record implements driver.Driver.
func (s *Store) Record(_ context.Context, req driver.Request, value []byte, keep time.Duration) (bool, error) {
	r := &request{Request: req, record: &record{value: value, keep: keep}, fastPath: s.recordFirst}
	r.decide = func(state *lockstate.State, change *lockstate.Change) { r.missing = !state.Holds(change.Now, req.ID) }
	lane := s.records
	if len(value) > maxBatchedRecord {
		lane = s.newLane(s.holderRoute)
	}
	s.submit(lane, r)
	if r.record.ours && r.err == nil {
		s.awaitReplicas()
	}
	return r.record.ours && r.err == nil, r.err
}

// recordFirst is the fast path for Record.
func (s *Store) recordFirst(ctx context.Context, db Session, requests []*request) ([]*request, error) {
	claims, chosen, _ := s.choose(requests, func(r *request) bool { return r.record != nil }, anyTerms)
	if len(chosen) == 0 {
		return requests, nil
	}
	values, keeps := make([][]byte, len(chosen)), make([]time.Duration, len(chosen))
	for i, r := range chosen {
		values[i], keeps[i] = r.record.value, r.record.keep
	}
	recorded, err := s.dialect.FastPaths.FirstRecords(ctx, db, claims, values, keeps)
	if err != nil {
		return requests, err
	}
	return slices.DeleteFunc(requests, func(r *request) bool {
		if r.record == nil {
			return false
		}
		r.record.ours = slices.Contains(recorded, r.ID)
		return r.record.ours
	}), nil
}

func (t *transaction) writeRecords(ctx context.Context) error {
	requests := slices.DeleteFunc(t.all(), func(r *request) bool { return r.record == nil })
	if len(requests) == 0 {
		return nil
	}
	names := make([]string, len(requests))
	for i, r := range requests {
		names[i] = r.Name
	}
	type stored struct {
		author string
		value  []byte
	}
	var name string
	var row stored
	live := map[string]stored{}
	query := "SELECT name, claim_id, value FROM {records} WHERE expires > ? AND name IN (?)"
	if err := t.tx.Read(ctx, query, []any{t.tx.dialect.timeArg(t.meta.now), names}, []any{&name, &row.author, &row.value}, func() { live[name] = row }); err != nil {
		return err
	}
	writers := map[string]*request{} // one for each name, since PostgreSQL refuses an upsert that has a key twice
	for _, r := range requests {
		old, exists := live[r.Name]
		mayWrite := !r.missing && (!exists || r.MayReplace(old.value, r.record.value))
		if mayWrite && old.author != r.ID {
			live[r.Name], writers[r.Name] = stored{r.ID, r.record.value}, r
		}
		r.record.ours = live[r.Name].author == r.ID
	}
	var values []any
	for _, r := range requests {
		if writers[r.Name] == r {
			values = append(values, r.Name, r.ID, t.tx.dialect.timeArg(t.meta.now.Add(r.record.keep)), r.record.value)
		}
	}
	t.tx.upsert(recordTable, recordTable.columns[1:], values)
	return nil
}

// recall is one Recall call's part in a batch.
type recall struct {
	name  string
	found driver.Record
	err   error
}

// Recall implements driver.Driver.
func (s *Store) Recall(_ context.Context, name string) (driver.Record, error) {
	r := &recall{name: name}
	s.recalls.Do(r)
	return r.found, r.err
}

func (s *Store) recallAll(recalls []*recall) {
	names := make([]string, len(recalls))
	for i, r := range recalls {
		names[i] = r.name
	}
	var found map[string]driver.Record
	err := s.callIfUsed(context.Background(), func(ctx context.Context) error {
		return s.serialize(ctx, s.reader, func() error {
			return s.conns.orSpare(s.conns.otherSpares, maxPoolWait)(ctx, func(conn *sql.Conn) (err error) {
				found, err = s.readRecords(ctx, s.pool.With(conn), names)
				return err
			})
		})
	})
	for _, r := range recalls {
		r.err = err
		if err == nil {
			r.found = found[r.name]
			r.found.Value = bytes.Clone(r.found.Value)
		}
	}
}

func (s *Store) readRecords(ctx context.Context, db Session, names []string) (map[string]driver.Record, error) {
	var m meta
	var awaited bool
	var name sql.NullString
	var value []byte
	var expires time.Time
	found, d := map[string]driver.Record{}, s.dialect
	query := "SELECT format, " + cmp.Or(d.Standby.Awaited, "false") + ", name, value, " + d.timeColumn(d.Now) + ", " + d.timeColumn("COALESCE(expires, "+d.Now+")") +
		" FROM {meta} LEFT JOIN {records} ON name IN (?) AND expires > " + d.Now
	err := db.Read(ctx, query, []any{names}, []any{&m.format, &awaited, &name, &value, timeDest{&m.now}, timeDest{&expires}}, func() {
		if name.Valid {
			found[name.String] = driver.Record{Value: value, Remaining: expires.Sub(m.now)}
		}
	})
	if err == nil {
		err = db.checkFormat(m.format)
	}
	if err == nil && awaited && len(found) > 0 {
		_, err = db.Exec(ctx, d.Standby.CatchUp)
	}
	return found, err
}

// Forget implements driver.Driver.
func (s *Store) Forget(ctx context.Context, name string) (found bool, err error) {
	err = s.callIfUsed(ctx, func(ctx context.Context) error {
		return s.transact(ctx, s.pool, func(tx Session) error {
			if _, err := tx.readMeta(ctx); err != nil {
				return err
			}
			authors, err := tx.column(ctx, "SELECT claim_id FROM {records} WHERE name = ? AND expires > "+s.dialect.Now, name)
			found = len(authors) > 0
			if found {
				tx.delete(recordTable, []string{name}, " AND claim_id = ?", authors[0])
			}
			return err
		})
	})
	if found && err == nil {
		s.awaitReplicas()
	}
	return found && err == nil, err
}
