package sqlstore

import (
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

// readTombstones queues the filling of t.tombstoned, and includes the tombstones that t itself will write.
func (t *transaction) readTombstones() {
	var names []string
	t.tombstoned = map[string]bool{}
	for _, r := range t.all() {
		if r.leavesTombstone {
			t.tombstoned[r.ID] = true
		} else if r.addsClaim() {
			names = append(names, TombstonePrefix+r.ID)
		}
	}
	if len(names) > 0 {
		var id string
		t.tx.Queue(t.tx.onPrimary(Statement{"SELECT claim_id FROM {records} WHERE name IN (?)", []any{names}, []any{&id}, func() { t.tombstoned[id] = true }}))
	}
}

func (t *transaction) writeTombstones() {
	var values []any
	written := map[string]bool{}
	for _, r := range t.all() {
		if r.leavesTombstone && !written[r.ID] {
			written[r.ID] = true
			values = append(values, TombstonePrefix+r.ID, r.ID, t.tx.dialect.timeArg(t.meta.now.Add(driver.TombstoneTTL)), []byte{0})
		}
	}
	t.tx.upsert(recordTable, []string{"expires"}, values)
}
