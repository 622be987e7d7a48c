package sqlitelock

import (
	"context"
	"fmt"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/sqlstore"
)

func diagnose(ctx context.Context, db sqlstore.Session) []driver.Finding {
	return []driver.Finding{checkFileSystem(ctx, db).Named("filesystem"), checkDurability(ctx, db).Named("durability")}
}

func checkFileSystem(ctx context.Context, db sqlstore.Session) driver.Finding {
	path, err := pathOf(ctx, db)
	if err != nil {
		return driver.CannotRead("the database's path", err)
	}
	if path == "" {
		return driver.Warn("the database is in this process's memory and excludes no other process", "use a file")
	}
	system, err := fileSystemOf(path)
	if err != nil {
		return driver.CannotRead("the type of the file system", err)
	}
	if system.name == "" {
		return driver.Passf("%q is on a local file system", path)
	}
	return driver.Warn(fmt.Sprintf("%q is on %s, where SQLite's own locking may not work: two clients can hold a lock, and the file can be corrupted", path, system.name),
		"move the file to a local disk; for several hosts, use a server such as Redis or PostgreSQL")
}

func checkDurability(ctx context.Context, db sqlstore.Session) driver.Finding {
	const full = 2
	var synchronous int
	var journal string
	if err := db.Get(ctx, "SELECT synchronous, journal_mode FROM pragma_synchronous, pragma_journal_mode", nil, &synchronous, &journal); err != nil {
		return driver.CannotRead("the durability settings", err)
	}
	if synchronous >= full && journal != "off" && journal != "memory" {
		return sqlstore.Durable
	}
	return sqlstore.NotDurable(fmt.Sprintf("synchronous is %d and journal_mode is %s", synchronous, journal),
		"open the database with synchronous=FULL and journal_mode=WAL")
}
