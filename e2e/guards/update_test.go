package guards

import (
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/guard/sqlguard"
)

func (db *database) stock(attempts int) sqlguard.Table {
	return sqlguard.Table{Dialect: db.Dialect, Name: "stock", Key: "id", Version: "version", Attempts: attempts}
}

func sell(tx *sql.Tx) error {
	_, err := tx.Exec("INSERT INTO sales VALUES (1)")
	return err
}

func unchanged(*sql.Tx) error { return nil }

func (db *database) optimisticUpdatesLoseNothing(t *testing.T) {
	var all sync.WaitGroup
	for range 6 {
		all.Go(func() {
			for range 5 {
				var units int
				wantErr(t, db.stock(1000).Update(t.Context(), db.DB, 1, sqlguard.Columns{"units": &units}, func(tx *sql.Tx) error {
					units++
					return sell(tx)
				}), nil)
			}
		})
	}
	all.Wait()
	db.want(t, selectUnits, 30)
	db.want(t, "SELECT COUNT(*) FROM sales", 30)
	db.want(t, "SELECT units + version FROM stock WHERE id = 2", 0)
}

func (db *database) anUnchangedValueIsNoConflict(t *testing.T) {
	db.must(t, fmt.Sprint("UPDATE stock SET version = ", big))
	wantErr(t, db.stock(1).Update(t.Context(), db.DB, 1, sqlguard.Columns{"units": new(int)}, unchanged), nil)
	wantErr(t, db.stock(1).Update(t.Context(), db.DB, 1, nil, unchanged), nil)
	db.want(t, "SELECT version FROM stock WHERE id = 1", big+2)
}

func (db *database) conflictsEndAtTheBound(t *testing.T) {
	wantErr(t, db.stock(3).Update(t.Context(), db.DB, 1, sqlguard.Columns{"units": new(int)}, func(tx *sql.Tx) error {
		db.must(t, "UPDATE stock SET units = units + 1, version = version + 1")
		return sell(tx)
	}), sqlguard.ErrConflict)
	db.want(t, selectUnits, 3)
	db.want(t, "SELECT COUNT(*) FROM sales", 0)
}

func (db *database) aChangesErrorUndoesItsWrites(t *testing.T) {
	declined := errors.New("declined")
	wantErr(t, db.stock(0).Update(t.Context(), db.DB, 1, nil, func(tx *sql.Tx) error { return errors.Join(sell(tx), declined) }), declined)
	db.want(t, "SELECT COUNT(*) FROM sales", 0)
	db.want(t, "SELECT SUM(version) FROM stock", 0)
}

// Each update first locks the other's row, once both have read their own.
func (db *database) aDeadlockIsRetried(t *testing.T) {
	var all, read, locked sync.WaitGroup
	read.Add(2)
	locked.Add(2)
	for own, other := range map[int]int{1: 2, 2: 1} {
		begin := sync.OnceFunc(func() { read.Done(); read.Wait() })
		meet := sync.OnceFunc(func() { locked.Done(); locked.Wait() })
		all.Go(func() {
			wantErr(t, db.stock(0).Update(t.Context(), db.DB, own, nil, func(tx *sql.Tx) error {
				begin()
				defer meet()
				_, err := tx.Exec(fmt.Sprint("UPDATE stock SET units = units + 1, version = version + 1 WHERE id = ", other))
				return err
			}), nil)
		})
	}
	all.Wait()
	db.want(t, "SELECT SUM(units) FROM stock", 2)
}

func (db *database) identifiersAndValuesStayText(t *testing.T) {
	const key, text = `' OR ''='`, `"; DROP TABLE stock; -- \`
	table := sqlguard.Table{Dialect: db.Dialect, Name: "a \"b` %s ?", Key: "select", Version: "Row Version"}
	quoted := strings.NewReplacer("[", "`", "]", "`", "NAME", "a \"b`` %s ?")
	if db.Dialect == sqlguard.PostgreSQL {
		quoted = strings.NewReplacer("[", `"`, "]", `"`, "NAME", "a \"\"b` %s ?")
	}
	db.must(t,
		quoted.Replace("CREATE TABLE [NAME] ([select] VARCHAR(20), [order] TEXT, [库存] INTEGER, [Row Version] INTEGER)"),
		quoted.Replace("INSERT INTO [NAME] VALUES (''' OR ''''=''', NULL, 1, 0), ('other', NULL, 1, 0)"))

	var order *string
	var units sql.NullInt64
	columns := sqlguard.Columns{"order": &order, "库存": &units}
	check(t, table.Update(t.Context(), db.DB, key, columns, unchanged))
	check(t, table.Update(t.Context(), db.DB, key, columns, func(*sql.Tx) error {
		order, units = new(text), sql.NullInt64{}
		return nil
	}))
	order, units = nil, sql.NullInt64{Valid: true}
	check(t, table.Update(t.Context(), db.DB, key, columns, unchanged))
	if order == nil || *order != text || units.Valid {
		t.Errorf("read back %v, %v", order, units)
	}
}

func (db *database) badUpdateInputChangesNoRow(t *testing.T) {
	update := func(table sqlguard.Table, key int, column string) error {
		return table.Update(t.Context(), db.DB, key, sqlguard.Columns{column: new(string)}, sell)
	}
	notUnique := db.stock(0)
	notUnique.Key = "units"
	wantErr(t, update(notUnique, 0, "units"), dibs.ErrInvalid)
	wantErr(t, update(db.stock(0), 404, "units"), sql.ErrNoRows)
	wantErr(t, update(db.stock(0), 1, "VERSION"), dibs.ErrInvalid)
	wantErr(t, update(db.stock(0), 1, ""), dibs.ErrInvalid)
	wantErr(t, update(db.stock(-1), 1, "units"), dibs.ErrInvalid)
	wantErr(t, update(sqlguard.Table{}, 1, "units"), dibs.ErrInvalid)

	misspelt := db.stock(0)
	misspelt.Key = "idd"
	if err := update(misspelt, 1, "units"); !strings.Contains(fmt.Sprint(err), "idd") {
		t.Errorf("got %v, want the misspelt column named", err)
	}
	db.want(t, "SELECT COUNT(*) FROM sales", 0)
	db.want(t, "SELECT SUM(version) FROM stock", 0)
}
