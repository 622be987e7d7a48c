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

// replacingProxy gives its client a new connection in silence, just before the first script that
// writes a claim. It does not know that a transaction is open.
type replacingProxy struct {
	dsn      string
	replaced atomic.Bool
}

func (*replacingProxy) Driver() sqldriver.Driver { return mysql.MySQLDriver{} }

func (p *replacingProxy) Connect(context.Context) (sqldriver.Conn, error) {
	conn, err := p.Driver().Open(p.dsn)
	return &replacedConn{conn, p}, err
}

type replacedConn struct {
	sqldriver.Conn
	proxy *replacingProxy
}

func (c *replacedConn) ExecContext(ctx context.Context, query string, args []sqldriver.NamedValue) (sqldriver.Result, error) {
	return c.Conn.(sqldriver.ExecerContext).ExecContext(ctx, query, args)
}

func (c *replacedConn) QueryContext(ctx context.Context, query string, args []sqldriver.NamedValue) (sqldriver.Rows, error) {
	if strings.Contains(query, "_claims` (claim_id") && c.proxy.replaced.CompareAndSwap(false, true) {
		next, err := c.proxy.Driver().Open(c.proxy.dsn)
		if err != nil {
			return nil, err
		}
		_ = c.Close()
		c.Conn = next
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
