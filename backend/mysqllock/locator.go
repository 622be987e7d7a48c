package mysqllock

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"sync"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/sqlstore"
)

// locator checks and makes the tables, and the database that their name has before its dot.
type locator struct {
	tables sqlstore.Tables
	pinned sync.Once
}

// plainName is a database's name that can be quoted in any character set.
var plainName = regexp.MustCompile(`^[\w$-]+$`)

// pin names the tables by the database of first use, so that an application's later USE
// on a shared pool cannot lead to a second set.
func (l *locator) pin(ctx context.Context, db sqlstore.Session) error {
	if l.tables.Schema != "" {
		return nil
	}
	var database sql.NullString
	if err := db.Get(ctx, "SELECT DATABASE() FROM DUAL FOR UPDATE", nil, &database); err != nil || !plainName.MatchString(database.String) {
		return err
	}
	l.pinned.Do(func() { l.tables.Pin(quote + database.String + quote) })
	return nil
}

// Check implements sqlstore.Locator.
func (l *locator) Check(ctx context.Context, db sqlstore.Session) error {
	if err := cmp.Or(l.pin(ctx, db), l.checkDatabase(ctx, db)); err != nil {
		return err
	}
	table, err := l.withoutInnoDB(ctx, db)
	if table != "" {
		return driver.Unsupportedf("the table %s has no row locks, so two clients could hold a lock: run ALTER TABLE %[1]s ENGINE = InnoDB", table)
	}
	return err
}

func (l *locator) checkDatabase(ctx context.Context, db sqlstore.Session) error {
	if l.tables.Schema == "" {
		return nil
	}
	var exists bool
	err := db.Get(ctx, "SELECT true FROM information_schema.schemata WHERE schema_name = '"+l.tables.Schema+"'", nil, &exists)
	if err == nil && !exists {
		return sqlstore.ErrUnused
	}
	return err
}

// withoutInnoDB names one of the tables that has another engine, if there is one.
func (l *locator) withoutInnoDB(ctx context.Context, db sqlstore.Session) (table string, err error) {
	database := "DATABASE()"
	if l.tables.Schema != "" {
		database = "'" + l.tables.Schema + "'"
	}
	err = db.Get(ctx, fmt.Sprintf("SELECT table_name FROM information_schema.tables WHERE table_schema = %s AND engine <> 'InnoDB' "+
		"AND table_name IN ('%[2]s', '%[2]s_claims', '%[2]s_records', '%[2]s_meta')", database, l.tables.Bare), nil, &table)
	return table, err
}

// Create implements sqlstore.Locator. It looks first, since even IF NOT EXISTS needs
// the right to create a database.
func (l *locator) Create(ctx context.Context, tx sqlstore.Session, create func() error) error {
	err := l.checkDatabase(ctx, tx)
	if errors.Is(err, sqlstore.ErrUnused) {
		if _, err = tx.Exec(ctx, "CREATE DATABASE IF NOT EXISTS "+quote+l.tables.Schema+quote); err != nil {
			err = fmt.Errorf("this user sees no database %q, and making it failed: have an administrator create it and grant its use: %w", l.tables.Schema, err)
		}
	}
	if err != nil {
		return err
	}
	return inPlainMode(ctx, tx, create)
}

// inPlainMode runs work in a SQL mode that changes neither a column's default nor a table's engine.
func inPlainMode(ctx context.Context, tx sqlstore.Session, work func() error) error {
	return tx.On(ctx, func(conn *sql.Conn) error {
		if _, err := tx.Exec(ctx, "SET @dibs_sql_mode = @@SESSION.sql_mode, SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'"); err != nil {
			return err
		}
		defer func() {
			if _, err := tx.Exec(ctx, "SET SESSION sql_mode = @dibs_sql_mode"); err != nil {
				sqlstore.Discard(conn)
			}
		}()
		return work()
	})
}
