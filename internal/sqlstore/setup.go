package sqlstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

var (
	errNoMeta   = errors.New("the row that holds the format of the lock tables is missing")
	errReadOnly = errors.New("the server has read_only set")
)

// meta is the one row of the meta table, and the time at which it was read.
type meta struct {
	format int
	floor  int64 // no deleted row had a higher token
	now    time.Time

	writable bool
}

func (d *Dialect) metaColumns() string {
	return "format, token_floor, " + d.timeColumn(d.Now) + ", " + d.Writable
}

func (m *meta) dest() []any { return []any{&m.format, &m.floor, timeDest{&m.now}, &m.writable} }

func (s Session) checkFormat(format int) error {
	switch {
	case format == 0:
		return errNoMeta
	case format > Format:
		return driver.NewerFormat("the table "+s.dialect.Tables.Name, format, Format)
	}
	return nil
}

func (s Session) meta(ctx context.Context) (m meta, err error) {
	if err := s.Get(ctx, "SELECT "+s.dialect.metaColumns()+" FROM {meta}", nil, m.dest()...); err != nil {
		return m, err
	}
	return m, s.checkFormat(m.format)
}

// setUp checks the tables on first use, and makes them if they are missing.
func (s *Store) setUp(ctx context.Context) error {
	if s.ready.Load() {
		return nil
	}
	if err := s.settingUp.enter(ctx); err != nil {
		return err
	}
	defer s.settingUp.leave()
	if s.ready.Load() {
		return nil
	}
	if s.dialect.Greet != nil {
		if err := s.dialect.Greet(ctx, s.pool); err != nil {
			return err
		}
	}
	var format int // alone, since a later format may have other columns
	err := s.pool.Get(ctx, "SELECT format FROM {meta}", nil, &format)
	if err == nil {
		if err = s.pool.checkFormat(format); err == nil {
			err = s.probe(ctx, lockTable)
		}
	}
	if fault := s.fault(err); fault == NoTable || fault == Denied || errors.Is(err, errNoMeta) {
		err = s.createTables(ctx) // MySQL denies access to a table that is not there
	}
	if s.fault(err) == NoColumn {
		return driver.Invalidf("the table %s, or a companion, exists and was not made by dibs: choose another table name (%w)", s.dialect.Tables.Name, err)
	}
	s.ready.Store(err == nil)
	return err
}

func (s *Store) probe(ctx context.Context, t table) error {
	return s.pool.Get(ctx, "SELECT "+strings.Join(t.columns, ", ")+" FROM "+t.name+" WHERE 1 = 0", nil)
}

func (s *Store) createTables(ctx context.Context) error {
	for _, t := range []table{lockTable, claimTable, recordTable} {
		if err := s.probe(ctx, t); s.fault(err) == NoColumn {
			return err
		}
	}
	err := s.transact(ctx, func(tx Session) error {
		var writable bool
		if err := tx.Get(ctx, "SELECT "+s.dialect.Writable, nil, &writable); err != nil || !writable {
			return cmp.Or(err, errReadOnly)
		}
		for statement := range strings.SplitSeq(strings.TrimSuffix(s.dialect.Schema, ";\n"), ";\n") {
			if _, err := tx.Exec(ctx, strings.TrimSpace(statement)); err != nil {
				return err
			}
		}
		return nil
	})
	if s.fault(err) == Denied {
		return fmt.Errorf("this user may neither use nor create the table %s and its companions: "+
			"have an administrator run the schema that the backend's Schema function and its page in docs/backends publish, "+
			"and grant SELECT, INSERT, UPDATE and DELETE: %w", s.dialect.Tables.Name, err)
	}
	return err
}
