package sqlitelock_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/sqlitelock"
)

func ExampleNew() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	db, err := sql.Open("sqlite", filepath.Join(dir, "app.db"))
	if err != nil {
		log.Print(err)
		return
	}
	defer db.Close()

	locks := dibs.New(sqlitelock.New(db))
	defer locks.Close()
	err = locks.Do(context.Background(), "report", func(context.Context) error {
		fmt.Println("no other process is writing the report")
		return nil
	})
	if err != nil {
		log.Print(err)
	}
	// Output: no other process is writing the report
}
