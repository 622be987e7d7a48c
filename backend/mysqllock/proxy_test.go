package mysqllock

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig/mysqlrig"
	"github.com/dibs/dibs/internal/testkit/sqltest"
)

// hidingProxy keeps its clients' connections open, and moves them to its target between transactions.
type hidingProxy struct {
	target atomic.Pointer[mysqlrig.Server]
}

func (p *hidingProxy) open(t *testing.T) *sql.DB {
	db := sql.OpenDB(p)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func (p *hidingProxy) probe(t *testing.T, table string) *sqltest.Probe {
	return sqltest.Attach(t, New(p.open(t), WithTable(table), WithRecovery(time.Hour)))
}

func (*hidingProxy) Driver() sqldriver.Driver { return mysql.MySQLDriver{} }

func (p *hidingProxy) Connect(context.Context) (sqldriver.Conn, error) {
	c := &movingConn{proxy: p, server: p.target.Load()}
	var err error
	c.Conn, err = p.Driver().Open(appDSN(c.server))
	return c, err
}

// appDSN is not root's, whom read_only does not stop.
func appDSN(server *mysqlrig.Server) string { return "app@tcp(" + server.Addr + ")/dibs" }

type movingConn struct {
	sqldriver.Conn
	proxy  *hidingProxy
	server *mysqlrig.Server
}

func (c *movingConn) ResetSession(context.Context) error {
	target := c.proxy.target.Load()
	if target == c.server {
		return nil
	}
	next, err := c.proxy.Driver().Open(appDSN(target))
	if err != nil {
		return errors.Join(err, sqldriver.ErrBadConn)
	}
	_ = c.Close()
	c.Conn, c.server = next, target
	return nil
}

func (c *movingConn) ExecContext(ctx context.Context, query string, args []sqldriver.NamedValue) (sqldriver.Result, error) {
	return c.Conn.(sqldriver.ExecerContext).ExecContext(ctx, query, args)
}

func (c *movingConn) QueryContext(ctx context.Context, query string, args []sqldriver.NamedValue) (sqldriver.Rows, error) {
	return c.Conn.(sqldriver.QueryerContext).QueryContext(ctx, query, args)
}

// replacingProxy gives its client a new connection in silence, just before the first write of a
// claim or over a record. It overlooks a transaction that began in a script.
type replacingProxy struct {
	dsn      string
	replaced atomic.Bool
}

func (*replacingProxy) Driver() sqldriver.Driver { return mysql.MySQLDriver{} }

func (p *replacingProxy) Connect(context.Context) (sqldriver.Conn, error) {
	conn, err := p.Driver().Open(p.dsn)
	return &replacedConn{Conn: conn, proxy: p}, err
}

type replacedConn struct {
	sqldriver.Conn
	proxy         *replacingProxy
	inTransaction bool
}

func (c *replacedConn) before(query string) error {
	c.inTransaction = query == "START TRANSACTION" || c.inTransaction && query != commit
	writes := strings.Contains(query, "_claims` (claim_id") || strings.Contains(query, "_records` (name, claim_id, expires, value) VALUES")
	if !writes || c.inTransaction || !c.proxy.replaced.CompareAndSwap(false, true) {
		return nil
	}
	next, err := c.proxy.Driver().Open(c.proxy.dsn)
	if err == nil {
		_ = c.Close()
		c.Conn = next
	}
	return err
}

func (c *replacedConn) Prepare(query string) (sqldriver.Stmt, error) {
	if err := c.before(query); err != nil {
		return nil, err
	}
	return c.Conn.Prepare(query)
}

func (c *replacedConn) ExecContext(ctx context.Context, query string, args []sqldriver.NamedValue) (sqldriver.Result, error) {
	if err := c.before(query); err != nil {
		return nil, err
	}
	return c.Conn.(sqldriver.ExecerContext).ExecContext(ctx, query, args)
}

func (c *replacedConn) QueryContext(ctx context.Context, query string, args []sqldriver.NamedValue) (sqldriver.Rows, error) {
	if err := c.before(query); err != nil {
		return nil, err
	}
	return c.Conn.(sqldriver.QueryerContext).QueryContext(ctx, query, args)
}

func testReplacedConnection(t *testing.T, server *mysqlrig.Server) {
	store, db := storesAt(server, usualDSN)(t), sql.OpenDB(&replacingProxy{dsn: server.DSN() + scriptsDSN})
	t.Cleanup(func() { _ = db.Close() })
	p := sqltest.Attach(t, New(db, WithTable(store.Table)))
	if reply, err := p.Acquire(t.Context(), p.Request("n", driver.Shared)); err == nil {
		t.Errorf("got %+v", reply)
	}
	if rows := store.Rows(t, "SELECT name FROM $t_claims"); len(rows) > 0 {
		t.Errorf("%q was written without its lock", rows)
	}
}

// testReplacedBeforeResult has a result written over an old one, which takes a transaction and a parameter.
func testReplacedBeforeResult(t *testing.T, server *mysqlrig.Server) {
	proxy := &replacingProxy{dsn: server.DSN() + scriptsDSN}
	store, db := storesAt(server, usualDSN)(t), sql.OpenDB(proxy)
	t.Cleanup(func() { _ = db.Close() })
	p := sqltest.Attach(t, New(db, WithTable(store.Table)))
	for _, keep := range []time.Duration{time.Microsecond, time.Hour} {
		req := p.Claim("n", driver.Exclusive, true)
		if recorded, err := p.Record(t.Context(), req, []byte("\x01done"), keep); !recorded || err != nil || proxy.replaced.Load() {
			t.Fatalf("got recorded=%v, %v, and replaced=%v", recorded, err, proxy.replaced.Load())
		}
		p.Drop(req)
	}
}
