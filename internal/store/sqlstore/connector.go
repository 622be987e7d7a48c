package sqlstore

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"fmt"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
)

// maxUnclaimed is how long a connection that came too late for its call waits for another.
const maxUnclaimed = 30 * time.Second

// OpenPool makes a backend's own pool, of up to limit connections. If connecting may take
// longer than a call does, as with a database that sleeps when idle, it waits for the first.
func OpenPool(ctx context.Context, connector sqldriver.Connector, limit int, timeout time.Duration) (*sql.DB, error) {
	if timeout <= driver.CallTimeout {
		return NewPool(connector, limit), nil
	}
	db := NewPool(newBackgroundConnector(connector, timeout), limit)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := db.PingContext(ctx)
	if err == nil {
		return db, nil
	}
	_ = db.Close()
	if ctx.Err() != nil {
		return nil, fmt.Errorf("the database did not answer in time: %w", err)
	}
	return nil, err
}

// NewPool is OpenPool without the wait.
func NewPool(connector sqldriver.Connector, limit int) *sql.DB {
	db := sql.OpenDB(connector)
	db.SetMaxOpenConns(min(limit, MaxConnections))
	db.SetMaxIdleConns(MaxConnections)
	db.SetConnMaxIdleTime(MaxIdleTime)
	return db
}

func newBackgroundConnector(connector sqldriver.Connector, timeout time.Duration) sqldriver.Connector {
	c := &backgroundConnector{Connector: connector, timeout: timeout, ready: make(chan sqldriver.Conn)}
	c.attempts, c.open = background.NewGroup()
	return c
}

// backgroundConnector lets connecting take up to timeout, though no call waits for longer
// than CallTimeout. An attempt outlives its call, and serves a later one.
type backgroundConnector struct {
	sqldriver.Connector
	timeout time.Duration
	ready   chan sqldriver.Conn

	open     context.Context
	attempts *background.Group
}

func (c *backgroundConnector) Connect(ctx context.Context) (sqldriver.Conn, error) {
	select {
	case conn := <-c.ready:
		return conn, nil
	default:
	}
	for {
		ended := make(chan error, 1)
		c.attempts.Go(func() { ended <- c.attempt() })
		select {
		case conn := <-c.ready:
			return conn, nil
		case err := <-ended: // nil if another call took the connection, whose own attempt may fail
			if err != nil {
				return nil, err
			}
		case <-c.open.Done():
			return nil, c.open.Err()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (c *backgroundConnector) attempt() error {
	ctx, cancel := context.WithTimeout(c.open, c.timeout)
	defer cancel()
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return err
	}
	select {
	case c.ready <- conn:
		return nil
	case <-c.open.Done():
	case <-time.After(maxUnclaimed):
	}
	_ = conn.Close()
	return nil
}

// Close ends the attempts. sql.DB calls it when the pool is closed.
func (c *backgroundConnector) Close() error {
	c.attempts.Stop()
	c.attempts.Wait()
	return nil
}
