package sqlstore

import (
	"context"
	sqldriver "database/sql/driver"
	"errors"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

type slowConnector struct {
	sqldriver.Connector
	open atomic.Int32
}

type countedConn struct {
	sqldriver.Conn
	open *atomic.Int32
}

func (c countedConn) Close() error {
	c.open.Add(-1)
	return nil
}

func (c *slowConnector) Connect(ctx context.Context) (sqldriver.Conn, error) {
	select {
	case <-time.After(5 * time.Second):
		c.open.Add(1)
		return countedConn{open: &c.open}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func TestASlowConnectionServesALaterCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := &slowConnector{}
		connector := newBackgroundConnector(slow, 15*time.Second)
		connect := func() error {
			ctx, cancel := context.WithTimeout(t.Context(), driver.CallTimeout)
			defer cancel()
			_, err := connector.Connect(ctx)
			return err
		}
		if first, second := connect(), connect(); !errors.Is(first, context.DeadlineExceeded) || second != nil {
			t.Fatalf("the calls gave %v and %v", first, second)
		}
		time.Sleep(2 * maxUnclaimed)
		_ = connect()
		if err := connector.(io.Closer).Close(); err != nil || slow.open.Load() != 1 {
			t.Fatalf("%d connections are open, and one was taken: %v", slow.open.Load(), err)
		}
	})
}

// firstFails takes a second for each connection, but its first attempt fails after two.
type firstFails struct {
	slowConnector
	attempts atomic.Int32
}

func (c *firstFails) Connect(context.Context) (sqldriver.Conn, error) {
	if c.attempts.Add(1) == 1 {
		time.Sleep(2 * time.Second)
		return nil, io.EOF
	}
	time.Sleep(time.Second)
	return countedConn{open: &c.open}, nil
}

// database/sql connects on one goroutine without a deadline, and its whole pool waits for that.
func TestACallWhoseConnectionWentToAnotherTriesAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		connector := newBackgroundConnector(&firstFails{}, 15*time.Second)
		defer connector.(io.Closer).Close()
		go func() { _, _ = connector.Connect(t.Context()) }()
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		if _, err := connector.Connect(ctx); err != nil {
			t.Fatal(err)
		}
	})
}
