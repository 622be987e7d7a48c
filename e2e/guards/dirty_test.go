package guards

import (
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/dibs/dibs/guard/sqlguard"
)

func readUncommitted(t *testing.T, s source) {
	db := &database{source: s, DB: s.open(t)}
	db.must(t, createStock, "INSERT INTO stock VALUES (1, 0, 0)")
	t.Run("G7 a guard is refused", func(t *testing.T) {
		_, err := sqlguard.New(t.Context(), db.DB, db.Dialect)
		wantErr(t, err, errors.ErrUnsupported)
	})
	t.Run("an uncommitted row is not read", db.anUncommittedRowIsNotRead)
}

// A version that is read dirty and then rolled back is given out again by the next
// writer, so the update would take that writer's row for the one it had read.
func (db *database) anUncommittedRowIsNotRead(t *testing.T) {
	undone, err := db.BeginTx(t.Context(), nil)
	check(t, err)
	defer func() { _ = undone.Rollback() }()
	_, err = undone.Exec("UPDATE stock SET units = 100, version = version + 1 WHERE id = 1")
	check(t, err)
	// The outcome is the same whenever this comes: the delay only gives the read a chance.
	defer time.AfterFunc(100*time.Millisecond, func() { _ = undone.Rollback() }).Stop()

	var units int
	check(t, db.stock(0).Update(t.Context(), db.DB, 1, sqlguard.Columns{"units": &units}, func(*sql.Tx) error {
		if units == 100 {
			_ = undone.Rollback()
			db.must(t, "UPDATE stock SET units = 0, version = version + 1 WHERE id = 1")
		}
		units++
		return nil
	}))
	db.want(t, selectUnits, 1)
}
