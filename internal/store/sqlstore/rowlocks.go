package sqlstore

import (
	"context"
	"slices"
	"time"
)

// lock queues the locking of the rows with these keys. Once that is sent, missed has the keys that
// it did not get. With no time to wait, it passes over the rows that someone else has locked.
func (s Session) lock(t table, keys []string, wait time.Duration) (missed map[string]bool) {
	if s.dialect.singleWriter() {
		return nil
	}
	missed = make(map[string]bool, len(keys))
	for _, key := range keys {
		missed[key] = true
	}
	var key string
	for chunk := range slices.Chunk(keys, maxRows) {
		rows, args := s.byKey(t, chunk)
		s.Queue(Statement{s.dialect.Lock(t.columns[0]+" FROM "+rows, wait), args, []any{&key}, func() { delete(missed, key) }})
	}
	return missed
}

// lockNames locks and reads each name's row, making it if need be, or else sets the name aside.
func (t *transaction) lockNames(ctx context.Context) error {
	var absent []any
	missed := t.tx.lock(lockTable, t.names, t.wait)
	if missed != nil {
		if err := t.read(ctx); err != nil {
			return err
		}
	}
	for _, name := range t.names {
		switch {
		case missed[name] && t.locks[name] != nil && t.wait == 0:
			t.setAside(name)
		case missed[name] || missed == nil:
			absent = append(absent, name)
		}
	}
	if len(absent) == 0 {
		return nil
	}
	t.tx.upsert(table{lockTable.name, lockTable.columns[:1]}, nil, absent)
	return t.read(ctx)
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
	missed := t.tx.lock(claimTable, ids, 0)
	if err := t.tx.Send(ctx); err != nil {
		return false, err
	}
	for id := range missed {
		t.setAside(nameOf[id])
	}
	return len(missed) == 0, nil
}

func (t *transaction) setAside(name string) {
	t.blocked[name] = true
	t.names = slices.DeleteFunc(slices.Clone(t.names), func(other string) bool { return other == name })
	delete(t.locks, name)
}
