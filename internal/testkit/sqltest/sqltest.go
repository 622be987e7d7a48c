// Package sqltest holds the tests that the SQL backends share. Like the store, it
// imports no SQL driver.
package sqltest

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/testkit/drivertest"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// Store is a set of lock tables, which need not exist yet.
type Store struct {
	DB      *sql.DB // for looking behind the backend's back
	Table   string
	Backend func(*testing.T, drivertest.Route) dibs.Backend
}

// NewStore returns a Store that no other test uses.
type NewStore func(*testing.T) Store

var tables atomic.Int64

// NewTable returns a table name that no other test in this process has.
func NewTable() string { return "locks" + strconv.FormatInt(tables.Add(1), 10) }

// Direct is the route without a proxy.
func Direct(addr string) string { return addr }

// Conformance runs the suite that all backends pass.
func Conformance(t *testing.T, networked bool, newStore NewStore) {
	drivertest.Run(t, drivertest.Harness{Networked: networked, NewStore: func(t *testing.T) drivertest.Store {
		store := newStore(t)
		return drivertest.Store{Backend: store.Backend, Residue: store.residue}
	}})
}

// Run runs the tests of what is particular to locks in tables.
func Run(t *testing.T, newStore NewStore) {
	for _, name := range slices.Sorted(maps.Keys(tableTests)) {
		t.Run(name, func(t *testing.T) {
			if !strings.Contains(name, "Flood") && !strings.Contains(name, "LongQueue") { // which would take the server from the others
				t.Parallel()
			}
			tableTests[name](t, newStore(t))
		})
	}
}

// Client returns a new client that is closed when the test ends.
func (s Store) Client(t *testing.T, opts ...dibs.ClientOption) *dibs.Client {
	client := dibs.New(s.Backend(t, Direct), opts...)
	t.Cleanup(func() { Must(t, client.Close()) })
	return client
}

// Open is dibs.Open for a client that is closed when the test ends.
func Open(t *testing.T, url string, opts ...dibs.ClientOption) *dibs.Client {
	t.Helper()
	client, err := dibs.Open(t.Context(), url, opts...)
	Must(t, err)
	t.Cleanup(func() { Must(t, client.Close()) })
	return client
}

// Exec runs statements in which $t stands for the lock table's name.
func (s Store) Exec(t *testing.T, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		_, err := s.DB.Exec(strings.ReplaceAll(statement, "$t", s.Table))
		Must(t, err)
	}
}

// Rows runs a query as Exec would, and joins the columns of each row with "|".
func (s Store) Rows(t *testing.T, query string) (lines []string) {
	t.Helper()
	rows, err := s.DB.Query(strings.ReplaceAll(query, "$t", s.Table))
	Must(t, err)
	defer rows.Close()
	columns, err := rows.Columns()
	Must(t, err)
	dest := make([]any, len(columns))
	for i := range columns {
		dest[i] = &columns[i]
	}
	for rows.Next() {
		Must(t, rows.Scan(dest...))
		lines = append(lines, strings.Join(columns, "|"))
	}
	Must(t, rows.Err())
	return lines
}

// residue hurries the sweeping, which a new client begins with its first call.
// A tombstone only counts once a test has backdated it.
func (s Store) residue(t *testing.T) (left []string) {
	t.Helper()
	const query = "SELECT name FROM $t WHERE name <> 'sweeper' UNION ALL SELECT name FROM $t_claims " +
		"UNION ALL SELECT name FROM $t_records WHERE name NOT LIKE '_tombstone:%' AND name NOT LIKE '_recovery' OR expires < '2002-01-01'"
	left = s.Rows(t, query)
	if len(left) > 0 {
		t.Run("sweep", func(t *testing.T) {
			Must(t, s.Client(t).Do(t.Context(), "sweeper", Nothing))
			time.Sleep(500 * time.Millisecond)
		})
	}
	return left
}

func (s Store) awaitSweep(t *testing.T) {
	t.Helper()
	rig.Eventually(t, "the store is swept", func() error { return wantNone(s.residue(t)) })
}

// Must fails the test on an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("unexpected error: %v", err)
	}
}

// WantError fails the test unless err matches target and says text.
func WantError(t *testing.T, err, target error, text string) {
	t.Helper()
	if !errors.Is(err, target) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want %v with %q", err, target, text)
	}
}

// Nothing is work for Do.
func Nothing(context.Context) error { return nil }

// Hold returns a lease that is released when the test ends.
func Hold(t *testing.T, client *dibs.Client, name string, opts ...dibs.Option) *dibs.Lease {
	t.Helper()
	lease, err := client.Acquire(t.Context(), name, opts...)
	Must(t, err)
	t.Cleanup(func() { _ = lease.Release(context.Background()) })
	return lease
}

// Token takes and releases a lock, and returns the token that it had.
func Token(t *testing.T, client *dibs.Client, name string) int64 {
	t.Helper()
	lease := Hold(t, client, name)
	Must(t, lease.Release(t.Context()))
	return lease.Token()
}

// Enqueue has client wait for a held lock, and returns once it is in the queue.
// The channel gives the outcome of its wait.
func Enqueue(t *testing.T, client *dibs.Client, name string) <-chan error {
	t.Helper()
	done := make(chan error, 1)
	go func() { done <- client.Do(t.Context(), name, Nothing, dibs.WithWait(rig.Timeout)) }()
	rig.Eventually(t, "the waiter is in the queue", func() error {
		status, err := client.Inspect(t.Context(), name)
		if err == nil && len(status.Waiters) == 0 {
			return errors.New("nobody waits")
		}
		return err
	})
	return done
}

// Together runs n copies of work, and fails the test if any of them fails.
func Together(t *testing.T, n int, work func(i int) error) {
	t.Helper()
	done := make(chan error)
	for i := range n {
		go func() { done <- work(i) }()
	}
	errs := make([]error, n)
	for i := range errs {
		errs[i] = <-done
	}
	Must(t, errors.Join(errs...))
}
