package pglock

import (
	"bytes"
	"context"
	"net"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/sqltest"
)

// execute is the message that has the server run a statement.
var execute = []byte("E\x00\x00\x00\x09\x00\x00\x00\x00\x00")

// stallingConn, once armed, sends only the first statement of a pipeline that needs several packets.
// It then stays open and silent, as a proxy does that has lost its client.
type stallingConn struct {
	net.Conn
	armed   *atomic.Bool
	stalled atomic.Bool
}

func (c *stallingConn) Write(b []byte) (int, error) {
	if c.stalled.Load() {
		return len(b), nil
	}
	if len(b) > packetSize && bytes.Count(b, execute) > 1 && c.armed.CompareAndSwap(true, false) {
		c.stalled.Store(true)
		_, err := c.Conn.Write(b[:bytes.Index(b, execute)+len(execute)])
		return len(b), err
	}
	return c.Conn.Write(b)
}

func (c *stallingConn) Close() error {
	if c.stalled.Load() {
		return nil
	}
	return c.Conn.Close()
}

func testHalfSentBatch(t *testing.T, url string) {
	config, err := pgx.ParseConfig(url)
	sqltest.Must(t, err)
	var armed atomic.Bool
	dial := config.DialFunc
	config.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(t.Context(), func() { _ = conn.Close() })
		return &stallingConn{Conn: conn, armed: &armed}, nil
	}
	db, table := stdlib.OpenDB(*config), sqltest.NewTable()
	t.Cleanup(func() { _ = db.Close() })
	p, other := sqltest.Attach(t, NewDB(db, WithTable(table))), sqltest.OpenProbe(t, url+"?table="+table)
	readers := make([]driver.Request, 40)
	for i := range readers {
		readers[i] = p.Claim(strconv.Itoa(i), driver.Shared, true)
	}
	armed.Store(true)
	p.Renew(t.Context(), readers) // it fails if it stalls
	rig.Eventually(t, "another client joins one of the batch's locks", func() error {
		_, err := other.Acquire(t.Context(), other.Request("0", driver.Shared))
		return err
	})
}
