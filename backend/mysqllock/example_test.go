package mysqllock_test

import (
	"context"
	"database/sql"
	"log"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/mysqllock"
)

func ExampleNew() {
	db, err := sql.Open("mysql", "app@tcp(localhost:3306)/shop?interpolateParams=true")
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()

	locks := dibs.New(mysqllock.New(db, mysqllock.WithTable("shop_locks")))
	defer locks.Close()
	err = locks.Do(context.Background(), "stock:42", func(ctx context.Context) error {
		_, err := db.ExecContext(ctx, "UPDATE stock SET amount = amount - 1 WHERE item = 42")
		return err
	})
	if err != nil {
		log.Print(err)
	}
}
