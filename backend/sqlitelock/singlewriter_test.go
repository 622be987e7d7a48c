package sqlitelock

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/sqlstore"
	"github.com/dibs/dibs/internal/testkit/sqltest"
)

// countingFile counts the statements that need the write lock.
type countingFile struct {
	*file
	writes atomic.Int64
}

func (f *countingFile) Connect(ctx context.Context) (sqldriver.Conn, error) {
	c, err := f.file.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return countingConn{c.(rawConn), f}, nil
}

type countingConn struct {
	rawConn
	file *countingFile
}

func (c countingConn) ExecContext(ctx context.Context, query string, args []sqldriver.NamedValue) (sqldriver.Result, error) {
	if strings.HasPrefix(query, "BEGIN") || strings.HasPrefix(query, "UPDATE") {
		c.file.writes.Add(1)
	}
	return c.rawConn.ExecContext(ctx, query, args)
}

// contendedFile returns a holder's probe, another client's, and a check of how often that one tries to write.
func contendedFile(t *testing.T) (path string, holder, waiter *sqltest.Probe, wantWrites func(want int64, during func())) {
	path = filepath.Join(t.TempDir(), "locks.db")
	counted := &countingFile{file: &file{path: path, table: sqlstore.DefaultTable}}
	db := sql.OpenDB(counted)
	t.Cleanup(func() { _ = db.Close() })
	return path, sqltest.OpenProbe(t, urlOf(path)), sqltest.Attach(t, New(db)), func(want int64, during func()) {
		t.Helper()
		before := counted.writes.Load()
		during()
		if got := counted.writes.Load() - before; got != want {
			t.Fatalf("the waiter tried %d writes, want %d", got, want)
		}
	}
}

func TestG10_AWaiterLeavesABusyFileToTheHolder(t *testing.T) {
	t.Parallel()
	path, holder, waiter, wantWrites := contendedFile(t)
	holder.Claim("n", driver.Exclusive, true)
	other, err := openAsApplication(t, path, "").Conn(t.Context())
	sqltest.Must(t, err)
	defer other.Close()
	exec := func(statement string, args ...any) {
		_, err := other.ExecContext(t.Context(), statement, args...)
		sqltest.Must(t, err)
	}

	exec("BEGIN IMMEDIATE")
	req := waiter.Claim("n", driver.Exclusive, false)
	wantWrites(1, func() { waiter.Ask(req, false) })

	exec("UPDATE dibs_locks SET expires = ?", time.Now().UTC().Add(7*time.Second).Format(sqlstore.ZonelessTime))
	exec("COMMIT; BEGIN IMMEDIATE")
	waiter.Ask(req, false)
	exec("COMMIT")
	wantWrites(0, func() { waiter.Ask(req, false) }) // the holder's renewal is overdue

	exec("UPDATE dibs_locks SET expires = '2100-01-01 00:00:00.000000'")
	waiter.Ask(req, false)
	if status, err := holder.Inspect(t.Context(), "n"); len(status.Waiters) != 1 {
		t.Fatalf("once the holder has renewed, the lock is %+v, %v", status, err)
	}
}

func TestG10_ALongQueueWritesOnlyTheHeartbeatsThatItNeeds(t *testing.T) {
	t.Parallel()
	_, holder, waiter, wantWrites := contendedFile(t)
	for i := range 10 {
		holder.Claim("n", driver.Exclusive, i == 0)
	}
	req := waiter.Claim("n", driver.Exclusive, false)
	wantWrites(0, func() { waiter.Ask(req, false) })
	time.Sleep(req.PlaceTTL() / 4)
	wantWrites(1, func() { waiter.Ask(req, false) })
}

func TestCommitsAreSyncedAgainAfterAHeartbeat(t *testing.T) {
	t.Parallel()
	db := (&file{path: filepath.Join(t.TempDir(), "locks.db"), table: sqlstore.DefaultTable}).pool()
	defer db.Close()
	db.SetMaxOpenConns(1)
	p := sqltest.Attach(t, New(db))
	p.Claim("n", driver.Exclusive, true)
	p.Ask(p.Claim("n", driver.Exclusive, false), false)
	p.WantFinding("durability", driver.OK, "")
}
