package pglock_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/pglock"
)

func ExampleNew() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, "postgres://app@localhost/shop")
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	locks := dibs.New(pglock.New(pool))
	defer locks.Close()
	err = locks.Do(ctx, "stock:42", func(ctx context.Context) error {
		_, err := pool.Exec(ctx, "UPDATE stock SET amount = amount - 1 WHERE item = 42")
		return err
	})
	if err != nil {
		log.Print(err)
	}
}

func ExampleSchema() {
	schema, err := pglock.Schema(pglock.WithTable("ops.locks"))
	if err != nil {
		log.Fatal(err)
	}
	firstLine, _, _ := strings.Cut(schema, "\n")
	fmt.Println(firstLine)
	// Output: CREATE TABLE IF NOT EXISTS "ops"."locks" (
}
