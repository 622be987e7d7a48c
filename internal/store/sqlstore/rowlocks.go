package sqlstore

import (
	"context"
	"slices"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// lock locks the rows with these keys, and returns the keys that it did not get.
// With no time to wait, it passes over the rows that someone else has locked.
func (s Session) lock(ctx context.Context, t table, keys []string, wait time.Duration) (rest []string, err error) {
	if s.dialect.singleWriter() {
		return nil, nil
	}
	var key string
	got := make(map[string]bool, len(keys))
	for chunk := range slices.Chunk(keys, maxRows) {
		query := s.dialect.Lock(t.columns[0]+" FROM "+s.byKey(t, len(chunk)), wait)
		if err := s.Each(ctx, query, Args(chunk), []any{&key}, func() { got[key] = true }); err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return got[key] }), nil
}

// lockNames locks each name's row, making it if need be, or else sets the name aside.
func (t *transaction) lockNames(ctx context.Context) (err error) {
	absent := t.names
	if !t.tx.dialect.singleWriter() {
		if absent, err = t.tx.lock(ctx, lockTable, t.names, t.wait); err != nil {
			return err
		}
		if len(absent) > 0 && t.wait == 0 {
			passedOver, err := t.tx.column(ctx, "SELECT name FROM {locks} WHERE name IN "+Params(len(absent)), Args(absent)...)
			if err != nil {
				return err
			}
			t.setAside(passedOver)
			absent = slices.DeleteFunc(absent, func(name string) bool { return t.blocked[name] })
		}
	}
	return t.tx.upsert(ctx, table{lockTable.name, lockTable.columns[:1]}, nil, Args(absent))
}

// readLocks reads the rows, the clock, the fingerprint and the token floor. It comes after the rows
// are locked, since any of them could be stale after a wait.
func (t *transaction) readLocks(ctx context.Context) (err error) {
	d, tombstones, countTombstones := t.tx.dialect, t.tombstoneNames(), "0"
	if len(tombstones) > 0 {
		countTombstones = "(SELECT count(*) FROM {records} WHERE name IN " + Params(len(tombstones)) + ")"
	}
	t.meta, t.locks = meta{}, make(map[string]*lock, len(t.names))
	var r row
	var stored int
	var fingerprint string
	query := "SELECT " + countTombstones + ", " + d.fingerprintColumn() + ", " + d.lockColumns() + ", " + d.metaColumns() + " FROM {meta}, {locks} WHERE id = 1 AND name IN " + Params(len(t.names))
	dest := slices.Concat([]any{&stored, &fingerprint}, r.dest(), t.meta.dest())
	if err := t.tx.Read(ctx, query, Args(tombstones, t.names), dest, func() { t.locks[r.name] = &lock{row: r} }); err != nil {
		return err
	}
	if err := t.tx.checkMeta(t.meta); err != nil {
		return err
	}
	for _, name := range t.names {
		if t.locks[name] == nil {
			return driver.Invalidf("the table %s does not keep the name %q byte for byte: make it from the published schema", d.Tables.Name, name)
		}
	}
	if t.recovery, err = d.recoveryAt(fingerprint, t.meta.now); err != nil {
		return err
	}
	return t.readTombstones(ctx, stored > 0)
}

// checkMeta fails unless locks can be taken.
func (s Session) checkMeta(m meta) error {
	if err := s.checkFormat(m.format); err != nil || m.writable {
		return err
	}
	return errReadOnly
}

// lockClaims locks the rows of the claim table that c changes, and reports whether
// it got them all. It sets aside the names of the others.
func (t *transaction) lockClaims(ctx context.Context, c changes) (bool, error) {
	if t.wait > 0 {
		return true, nil
	}
	nameOf := map[string]string{}
	for name, l := range t.locks {
		for _, r := range l.claims {
			nameOf[r.ID] = name
		}
	}
	ids := slices.Clone(c.deletedClaims)
	for _, r := range c.claims {
		if nameOf[r.ID] != "" {
			ids = append(ids, r.ID)
		}
	}
	passedOver, err := t.tx.lock(ctx, claimTable, ids, 0)
	for _, id := range passedOver {
		t.setAside([]string{nameOf[id]})
	}
	return len(passedOver) == 0, err
}

func (t *transaction) setAside(names []string) {
	for _, name := range names {
		t.blocked[name] = true
	}
	t.names = slices.DeleteFunc(slices.Clone(t.names), func(name string) bool { return t.blocked[name] })
}
