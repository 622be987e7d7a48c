package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/listing"
)

const pageSize = 1000

// Inspect implements driver.Driver. A client that cannot write decides nothing, so a replica may answer it.
func (s *Store) Inspect(ctx context.Context, name string) (driver.Status, error) {
	statuses, err := s.statuses(ctx, []string{name}, !s.onlyReads)
	if fault := s.dialect.fault(err); !s.onlyReads && (fault == ReadOnly || fault == Denied) {
		statuses, err = s.statuses(ctx, []string{name}, false)
	}
	return statuses[0], err
}

// statuses reads the locks with these sorted names, from one snapshot. It returns a status for
// each name, even with an error.
func (s *Store) statuses(ctx context.Context, names []string, onPrimary bool) ([]driver.Status, error) {
	var m meta
	var r row
	locks := make([]lock, len(names))
	first, last := names[0], names[len(names)-1]
	query := "SELECT " + s.dialect.lockColumns() + " FROM {locks} WHERE name BETWEEN ? AND ?" +
		" UNION ALL SELECT " + s.dialect.claimColumns() + " FROM {claims} WHERE name BETWEEN ? AND ?"
	err := s.query(ctx, func(ctx context.Context, db Session) (err error) {
		clear(locks)
		read := db.Each
		if onPrimary {
			read = db.Read
		}
		if m, err = db.meta(ctx, read); err != nil {
			return err
		}
		return read(ctx, query, []any{first, last, first, last}, r.dest(), func() {
			switch i, found := slices.BinarySearch(names, r.name); {
			case !found:
			case r.place == inLockTable:
				locks[i].row = r
			default:
				locks[i].claims = append(locks[i].claims, r)
			}
		})
	})
	statuses := make([]driver.Status, len(names))
	for i, name := range names {
		state := locks[i].state()
		statuses[i] = state.Status(m.now, name)
	}
	return statuses, err
}

// query is callIfUsed, except that a command's goes without a second connection.
func (s *Store) query(ctx context.Context, work func(context.Context, Session) error) error {
	if !s.inCommand {
		return s.callIfUsed(ctx, func(ctx context.Context) error { return work(ctx, s.pool) })
	}
	return s.ifUsed(ctx, func(ctx context.Context) error {
		return s.conns.useLater(ctx, func(conn *sql.Conn) error { return work(ctx, s.pool.With(conn)) })
	})
}

// List implements driver.Driver.
func (s *Store) List(ctx context.Context, prefix string) iter.Seq2[driver.Status, error] {
	// The names of Once begin with a control character, so starting at a space skips them.
	scan := func(from string) ([]string, string, error) { return s.scan(ctx, prefix, cmp.Or(from, prefix, " ")) }
	return listing.Stream(pageSize, scan, func(names []string) ([]driver.Status, error) { return s.statuses(ctx, names, false) })
}

// scan returns a page of names, and where the next begins, if any does.
func (s *Store) scan(ctx context.Context, prefix, from string) (names []string, next string, err error) {
	var name string
	query := "SELECT name FROM {locks} WHERE name >= ? ORDER BY name LIMIT " + strconv.Itoa(pageSize)
	err = s.callIfUsed(ctx, func(ctx context.Context) error {
		names = nil
		err := s.pool.Each(ctx, query, []any{from}, []any{&name}, func() {
			if strings.HasPrefix(name, prefix) {
				names = append(names, name)
			}
		})
		if err == nil && len(names) == 0 { // a later format may keep its locks elsewhere
			_, err = s.pool.meta(ctx, s.pool.Each)
		}
		return err
	})
	if len(names) == pageSize {
		next = name + "\x01" // no name has a NUL, so none lies in between
	}
	return names, next, err
}
