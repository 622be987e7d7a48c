package sqlitelock

import (
	"context"
	"fmt"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/sqlstore"
)

func diagnose(ctx context.Context, db sqlstore.Session) []driver.Finding {
	return []driver.Finding{checkFileSystem(ctx, db), checkDurability(ctx, db)}
}

func checkFileSystem(ctx context.Context, db sqlstore.Session) driver.Finding {
	const check = "filesystem"
	path, err := pathOf(ctx, db)
	if err != nil {
		return sqlstore.Unchecked(check, err)
	}
	if path == "" {
		return driver.Finding{
			Check: check, Verdict: driver.Warning,
			Detail: "the database is in this process's memory and excludes no other process",
			Cure:   "use a file",
		}
	}
	system, err := fileSystemOf(path)
	if err != nil {
		return sqlstore.Unchecked(check, err)
	}
	if system.name == "" {
		return driver.Finding{Check: check, Verdict: driver.OK, Detail: fmt.Sprintf("%q is on a local file system", path)}
	}
	return driver.Finding{
		Check: check, Verdict: driver.Warning,
		Detail: fmt.Sprintf("%q is on %s, where SQLite's own locking may not work: two holders (G1) and a corrupt file are possible", path, system.name),
		Cure:   "move the file to a local disk; for several hosts, use a server such as Redis or PostgreSQL",
	}
}

func checkDurability(ctx context.Context, db sqlstore.Session) driver.Finding {
	const check, full = "durability", 2
	var synchronous int
	var journal string
	if err := db.Get(ctx, "SELECT synchronous, journal_mode FROM pragma_synchronous, pragma_journal_mode", nil, &synchronous, &journal); err != nil {
		return sqlstore.Unchecked(check, err)
	}
	if synchronous >= full && journal != "off" && journal != "memory" {
		return sqlstore.Durable
	}
	return sqlstore.NotDurable(fmt.Sprintf("synchronous is %d and journal_mode is %s", synchronous, journal),
		"open the database with synchronous=FULL and journal_mode=WAL")
}
