package sqlstore

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// createTimeout is longer than a call's: the database has just answered, and a busy
// one can take seconds to make tables.
const createTimeout = 20 * time.Second

var (
	errNoMeta   = errors.New("the row that holds the format of the lock tables is missing")
	errReadOnly = errors.New("the server has read_only set")
)

// ErrUnused says that dibs never used a store. A Locator or a connector may return it
// for a database that is not there.
var ErrUnused = errors.New("the store has no lock tables")

// Locator decides which schema has the tables, and makes them there.
type Locator interface {
	// Check runs on first use. It fails if the tables' names do not lead to the
	// tables that other clients use.
	Check(ctx context.Context, db Session) error

	// Create calls create, which makes whatever tables are missing in tx.
	Create(ctx context.Context, tx Session, create func() error) error
}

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

// checkMeta fails unless locks can be taken.
func (s Session) checkMeta(m meta) error {
	if err := s.checkFormat(m.format); err != nil || m.writable {
		return err
	}
	return errReadOnly
}

// readMeta reads the meta row from the primary, and fails unless locks can be taken.
func (s Session) readMeta(ctx context.Context) (m meta, err error) {
	if m, err = s.meta(ctx, s.Read); err != nil {
		return m, err
	}
	return m, s.checkMeta(m)
}

// meta reads the meta row with Each or Read, and checks only its format.
func (s Session) meta(ctx context.Context, read func(ctx context.Context, query string, args, dest []any, visit func()) error) (m meta, err error) {
	if err := read(ctx, "SELECT "+s.dialect.metaColumns()+" FROM {meta}", nil, m.dest(), func() {}); err != nil {
		return m, err
	}
	return m, s.checkFormat(m.format)
}

// checkTables looks at the tables on first use.
func (s *Store) checkTables(ctx context.Context) error {
	if s.ready.Load() {
		return nil
	}
	if s.dialect.ProbeServer != nil {
		if err := s.dialect.ProbeServer(ctx, s.pool); err != nil {
			return err
		}
	}
	if s.dialect.Locator != nil {
		if err := s.dialect.Locator.Check(ctx, s.pool); err != nil {
			return err
		}
	}
	var format int // alone, since a later format may have other columns
	if err := s.pool.Get(ctx, "SELECT format FROM {meta}", nil, &format); err != nil {
		return err
	}
	if err := s.pool.checkFormat(format); err != nil {
		return err
	}
	s.ready.Store(true)
	return nil
}

func (s *Store) lacksTables(err error) bool {
	return s.dialect.fault(err) == NoTable || errors.Is(err, errNoMeta) || errors.Is(err, ErrUnused)
}

// noCreateKey marks the context of a noCreate call. SQLite makes its file when it connects,
// and database/sql hands a connector nothing of the call but its context.
type noCreateKey struct{}

// MayCreate tells a connector whether the call that it connects for may make the database.
func MayCreate(ctx context.Context) bool { return ctx.Value(noCreateKey{}) == nil }

// callIfUsed makes a call that creates nothing. Where dibs has no tables, it succeeds without work.
func (s *Store) callIfUsed(ctx context.Context, work func(context.Context) error) error {
	s.conns.beginCall()
	defer s.conns.endCall()
	return s.ifUsed(ctx, work)
}

func (s *Store) ifUsed(ctx context.Context, work func(context.Context) error) error {
	if err := s.withTables(context.WithValue(ctx, noCreateKey{}, true), noCreate, work); !errors.Is(err, ErrUnused) {
		return err
	}
	return nil
}

// firstCall makes the tables and the mark, unless the client will only read.
func (s *Store) firstCall(ctx context.Context, readOnly bool) error {
	nothing := func(context.Context) error { return nil }
	if readOnly {
		return s.callIfUsed(ctx, nothing)
	}
	if err := s.call(ctx, ordinary, nothing); err != nil || s.dialect.Recovery.Time == 0 {
		return err
	}
	_ = s.CheckIncarnation(ctx) // a replica can be opened too, and the first grant checks again
	return nil
}

// findTables stands in for createTables in a noCreate call.
func (s *Store) findTables(ctx context.Context) error {
	err := s.checkTables(ctx)
	if s.lacksTables(err) {
		return ErrUnused
	}
	return err
}

func (s *Store) createTables(ctx context.Context) error {
	if err := s.creating.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.creating.Release(1)
	// Another client may have made the tables meanwhile, and even DDL that does nothing would hold up
	// its calls.
	metaErr := s.checkTables(ctx)
	complete := true
	for _, t := range []table{lockTable, claimTable, recordTable} {
		err := s.pool.Get(ctx, "SELECT "+strings.Join(t.columns, ", ")+" FROM "+t.name+" WHERE 1 = 0", nil)
		if s.dialect.fault(err) == NoColumn {
			return err
		}
		complete = complete && err == nil
	}
	if complete && metaErr == nil {
		return nil
	}
	statements := strings.Split(strings.TrimSuffix(s.dialect.Schema, ";\n"), ";\n")
	if complete && errors.Is(metaErr, errNoMeta) { // a crash empties unlogged tables, and the INSERT alone needs no right to create
		statements = statements[len(statements)-1:]
	}
	return s.transact(ctx, s.pool, func(tx Session) error {
		var writable bool
		if err := tx.Get(ctx, "SELECT "+s.dialect.Writable, nil, &writable); err != nil || !writable {
			return cmp.Or(err, errReadOnly)
		}
		create := func() error {
			for _, statement := range statements {
				if _, err := tx.Exec(ctx, strings.TrimSpace(statement)); err != nil {
					return err
				}
			}
			return nil
		}
		if s.dialect.Locator == nil {
			return create()
		}
		return s.dialect.Locator.Create(ctx, tx, create)
	})
}
