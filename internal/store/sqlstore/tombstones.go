package sqlstore

import (
	"context"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/driver/lockstate"
)

// TombstonePrefix and a claim's ID name its tombstone in the record table, where
// earlier releases leave it alone until it expires. No key of Once begins that way.
const TombstonePrefix = "\x1dtombstone:"

// touchIdleRow is for a Release in doubt. A fast path that looked for the tombstone just too early
// may be about to take the idle row. Spending a token changes that row, which stops the fast path,
// and keeps the row from being swept.
func touchIdleRow(state *lockstate.State, change *lockstate.Change) {
	if state.Idle() {
		change.NextToken()
	}
}

// tombstoneNames returns the names of the tombstones that would keep out the transaction's claims.
func (t *transaction) tombstoneNames() (names []string) {
	for _, r := range t.all() {
		if r.addsClaim() {
			names = append(names, TombstonePrefix+r.ID)
		}
	}
	return names
}

// readTombstones fills t.tombstoned, and includes the tombstones that t itself will write.
func (t *transaction) readTombstones(ctx context.Context, anyStored bool) error {
	t.tombstoned = map[string]bool{}
	for _, r := range t.all() {
		if r.leavesTombstone {
			t.tombstoned[r.ID] = true
		}
	}
	if !anyStored {
		return nil
	}
	var id string
	names := t.tombstoneNames()
	return t.tx.Read(ctx, "SELECT claim_id FROM {records} WHERE name IN "+Params(len(names)), Args(names), []any{&id}, func() { t.tombstoned[id] = true })
}

func (t *transaction) writeTombstones(ctx context.Context) error {
	var values []any
	written := map[string]bool{}
	for _, r := range t.all() {
		if r.leavesTombstone && !written[r.ID] {
			written[r.ID] = true
			values = append(values, TombstonePrefix+r.ID, r.ID, t.tx.dialect.timeArg(t.meta.now.Add(driver.TombstoneTTL)), []byte{0})
		}
	}
	return t.tx.upsert(ctx, recordTable, []string{"expires"}, values)
}
