package sqlstore

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/dibs/dibs/internal/driver"
)

const pageSize = 1000

// Inspect implements driver.Driver.
func (s *Store) Inspect(ctx context.Context, name string) (status driver.Status, err error) {
	status.Name = name
	err = s.callIfUsed(ctx, func(ctx context.Context) error {
		statuses, err := s.statuses(ctx, []string{name})
		if err == nil {
			status = statuses[0]
		}
		return err
	})
	return status, err
}

// statuses reads the locks with these sorted names, from one snapshot.
func (s *Store) statuses(ctx context.Context, names []string) ([]driver.Status, error) {
	m, err := s.pool.meta(ctx)
	if err != nil || len(names) == 0 {
		return nil, err
	}
	locks := make([]lock, len(names))
	first, last := names[0], names[len(names)-1]
	var r row
	query := "SELECT " + s.dialect.lockColumns() + " FROM {locks} WHERE name BETWEEN ? AND ?" +
		" UNION ALL SELECT " + s.dialect.claimColumns() + " FROM {claims} WHERE name BETWEEN ? AND ?"
	err = s.pool.Each(ctx, query, []any{first, last, first, last}, r.dest(), func() {
		switch i, found := slices.BinarySearch(names, r.name); {
		case !found:
		case r.place == inLockTable:
			locks[i].row = r
		default:
			locks[i].claims = append(locks[i].claims, r)
		}
	})
	statuses := make([]driver.Status, len(names))
	for i, name := range names {
		state := locks[i].state()
		statuses[i] = state.Status(m.now, name)
	}
	return statuses, err
}

// List implements driver.Driver.
func (s *Store) List(ctx context.Context, prefix string) iter.Seq2[driver.Status, error] {
	return func(yield func(driver.Status, error) bool) {
		// No name has a NUL, so none lies between a name and that name with \x01 added. The names of Once
		// begin with a control character, so starting at a space skips them.
		for from := cmp.Or(prefix, " "); ; {
			page, err := s.page(ctx, prefix, from)
			if err != nil {
				yield(driver.Status{}, err)
				return
			}
			for _, status := range page {
				if len(status.Holders)+len(status.Waiters) > 0 && !yield(status, nil) {
					return
				}
			}
			if len(page) < pageSize {
				return
			}
			from = page[len(page)-1].Name + "\x01"
		}
	}
}

func (s *Store) page(ctx context.Context, prefix, from string) (page []driver.Status, err error) {
	err = s.callIfUsed(ctx, func(ctx context.Context) error {
		var name string
		var names []string
		query := "SELECT name FROM {locks} WHERE name >= ? ORDER BY name LIMIT " + strconv.Itoa(pageSize)
		err := s.pool.Each(ctx, query, []any{from}, []any{&name}, func() {
			if strings.HasPrefix(name, prefix) {
				names = append(names, name)
			}
		})
		if err == nil {
			page, err = s.statuses(ctx, names)
		}
		return err
	})
	return page, err
}
