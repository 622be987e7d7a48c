package sqlguard_test

import (
	"context"
	"database/sql"
	"errors"
	"log"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/guard/sqlguard"
)

// The application's own. examples/flashsale is a whole program.
var (
	db    *sql.DB
	locks *dibs.Client
)

func Example() {
	ctx := context.Background()
	guard, err := sqlguard.New(ctx, db, sqlguard.PostgreSQL)
	if err != nil {
		log.Fatal(err)
	}

	err = locks.Do(ctx, "stock:42", func(ctx context.Context) error {
		fence, err := guard.Stamp(ctx, "stock:42", dibs.FromContext(ctx, "stock:42").Token())
		if err != nil {
			return err
		}
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()

		var units int
		if err := tx.QueryRowContext(ctx, "SELECT units FROM stock WHERE id = 42").Scan(&units); err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, "UPDATE stock SET units = $1 WHERE id = 42", units-1); err != nil {
			return err
		}
		return guard.Commit(ctx, tx, fence)
	})
	if errors.Is(err, sqlguard.ErrStale) {
		log.Print("the lock had passed on, and nothing was written")
	} else if err != nil {
		log.Print(err)
	}
}

func ExampleTable_Update() {
	stock := sqlguard.Table{Dialect: sqlguard.PostgreSQL, Name: "stock", Key: "id", Version: "version"}

	var units int
	err := stock.Update(context.Background(), db, 42, sqlguard.Columns{"units": &units}, func(*sql.Tx) error {
		if units == 0 {
			return errors.New("sold out")
		}
		units--
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}
