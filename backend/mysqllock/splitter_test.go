package mysqllock

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"regexp"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/internal/store/sqlstore"
	"github.com/dibs/dibs/internal/testkit/drivertest"
	"github.com/dibs/dibs/internal/testkit/rig/mysqlrig"
	"github.com/dibs/dibs/internal/testkit/sqltest"
)

// The two query rules of ProxySQL's manual. The first that matches counts.
var (
	toWriter = regexp.MustCompile(`(?is)^SELECT.*FOR UPDATE$`)
	toReader = regexp.MustCompile(`(?i)^SELECT`)
)

// splitter applies them outside transactions, to the DSNs of a writer and a reader.
type splitter struct {
	writer, reader string
	rename         *strings.Replacer // the writer's database to the reader's
}

func (splitter) Driver() sqldriver.Driver { return mysql.MySQLDriver{} }

func (s splitter) Connect(context.Context) (sqldriver.Conn, error) {
	writer, err := s.Driver().Open(s.writer)
	if err != nil {
		return nil, err
	}
	reader, err := s.Driver().Open(s.reader)
	if err != nil {
		return nil, errors.Join(err, writer.Close())
	}
	return &splitConn{Conn: writer, reader: reader, rename: s.rename}, nil
}

type splitConn struct {
	sqldriver.Conn
	reader        sqldriver.Conn
	rename        *strings.Replacer
	inTransaction bool
}

func (c *splitConn) Close() error { return errors.Join(c.Conn.Close(), c.reader.Close()) }

func (c *splitConn) ExecContext(ctx context.Context, query string, args []sqldriver.NamedValue) (sqldriver.Result, error) {
	c.inTransaction = query == "START TRANSACTION" || c.inTransaction && query != "ROLLBACK" && !strings.HasPrefix(query, "COMMIT")
	return c.Conn.(sqldriver.ExecerContext).ExecContext(ctx, query, args)
}

func (c *splitConn) QueryContext(ctx context.Context, query string, args []sqldriver.NamedValue) (sqldriver.Rows, error) {
	target := c.Conn
	if !c.inTransaction && !toWriter.MatchString(query) && toReader.MatchString(query) {
		target, query = c.reader, c.rename.Replace(query)
	}
	return target.(sqldriver.QueryerContext).QueryContext(ctx, query, args)
}

// testSplitter has a second database stand for a replica that has stopped.
func testSplitter(t *testing.T, server *mysqlrig.Server) {
	primary, replica := server.NewDatabase(t), server.NewDatabase(t)
	sqltest.Open(t, server.DatabaseURL(primary))
	sqltest.Open(t, server.DatabaseURL(replica))
	open := func(t *testing.T) *sql.DB {
		db := sql.OpenDB(splitter{server.DatabaseDSN(primary), server.DatabaseDSN(replica), strings.NewReplacer(quote+primary+quote, quote+replica+quote)})
		t.Cleanup(func() { _ = db.Close() })
		return db
	}
	store := sqltest.Store{
		DB: open(t), Table: sqlstore.DefaultTable,
		Backend: func(t *testing.T, _ drivertest.Route) dibs.Backend { return New(open(t)) },
	}
	sqltest.BehindSplitter(t, store)
	if seen := store.Rows(t, "SELECT name FROM $t_records WHERE name NOT LIKE '_recovery'"); len(seen) > 0 {
		t.Fatalf("a plain SELECT reached the primary, and found %q", seen)
	}
}
