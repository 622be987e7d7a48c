package sqlstore

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/dibs/dibs/internal/driver"
)

// Pool is where a store's connections come from. Only DB is required.
type Pool struct {
	DB *sql.DB

	// Size and Full describe the real pool, where DB only wraps another.
	Size int
	Full func() bool

	Spare func(context.Context) (*sql.Conn, error) // connects without waiting for the pool
	Close func() error                             // closes what the backend has opened beside the pool
}

// connections hands out the connections of a pool.
//
// If dibs opened the pool, a client that makes one call at a time uses a single connection, which
// its sweeps, polls and listener share with the calls. Hundreds of waiting commands would
// otherwise use up the server's connections.
type connections struct {
	Pool
	owned bool // the backend opened DB, and not the application

	// Renewals have spares of their own, so that other calls cannot hold them up (G10).
	renewalSpares, otherSpares *semaphore.Weighted

	single atomic.Bool
	calls  atomic.Int32

	kept
}

const (
	// maxSpares lets a call be repeated while another hangs.
	maxSpares = 2

	// maxPoolWait is how long a holder's call, other than a renewal, waits for the pool.
	maxPoolWait = 250 * time.Millisecond
)

var errPoolFull = errors.New("all connections of the application's pool stayed in use")

func newConnections(pool Pool) *connections {
	if pool.Full == nil {
		pool.Full = func() bool { return IsFull(pool.DB) }
	}
	return &connections{
		Pool: pool, renewalSpares: semaphore.NewWeighted(maxSpares), otherSpares: semaphore.NewWeighted(maxSpares),
		kept: kept{turn: semaphore.NewWeighted(1), interrupt: func() {}},
	}
}

// beginCall opens the whole pool, for good, once two calls overlap.
func (c *connections) beginCall() {
	overlaps := c.calls.Add(1) > 1
	if overlaps && c.single.Load() && c.DB.Stats().MaxOpenConnections != 1 {
		c.single.Store(false)
	}
}

func (c *connections) endCall() { c.calls.Add(-1) }

// route runs work on a connection.
type route func(ctx context.Context, work func(*sql.Conn) error) error

// use is the usual route. ctx only bounds the wait for a connection.
func (c *connections) use(ctx context.Context, work func(*sql.Conn) error) error {
	if !c.single.Load() {
		return c.usePool(ctx, work)
	}
	if c.borrow(maxBorrowWait) {
		return c.useSingle(ctx, work)
	}
	conn, err := c.DB.Conn(ctx)
	if err != nil { // the server may allow no more connections
		return c.useLater(ctx, work)
	}
	defer conn.Close()
	c.single.Store(false)
	return work(conn)
}

// useLater is use for work that would rather wait than open a second connection.
func (c *connections) useLater(ctx context.Context, work func(*sql.Conn) error) error {
	if c.single.Load() && c.borrow(driver.CallTimeout) {
		return c.useSingle(ctx, work)
	}
	return c.usePool(ctx, work)
}

func (c *connections) usePool(ctx context.Context, work func(*sql.Conn) error) error {
	conn, err := c.DB.Conn(ctx)
	if err != nil && ctx.Err() != nil && !c.owned && c.Full() {
		return fmt.Errorf("%w: %w", errPoolFull, err)
	}
	if err != nil {
		return err
	}
	defer conn.Close()
	return work(conn)
}

// orSpare is the route of a holder's calls: if the pool has no connection for them
// within timeout, they take one that is beyond the application's reach (G10).
func (c *connections) orSpare(spares *semaphore.Weighted, timeout time.Duration) route {
	if c.Spare == nil {
		return c.use
	}
	return func(ctx context.Context, work func(*sql.Conn) error) error {
		begun := false
		begin := func(conn *sql.Conn) error {
			begun = true
			return work(conn)
		}
		limited, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		if err := c.use(limited, begin); begun || limited.Err() == nil {
			return err
		}
		if err := c.useSpare(ctx, spares, begin); begun || ctx.Err() != nil {
			return err
		}
		return c.use(ctx, work) // the server may allow no more connections
	}
}

func (c *connections) useSpare(ctx context.Context, spares *semaphore.Weighted, work func(*sql.Conn) error) error {
	if err := spares.Acquire(ctx, 1); err != nil {
		return err
	}
	defer spares.Release(1)
	conn, err := c.Spare(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return work(conn)
}

// IsFull reports whether all of a pool's connections are in use.
func IsFull(db *sql.DB) bool {
	stats := db.Stats()
	return stats.MaxOpenConnections > 0 && stats.InUse >= stats.MaxOpenConnections
}

// canLend reports whether the pool can do without a connection for a while.
func (c *connections) canLend() bool {
	stats := c.DB.Stats()
	return stats.MaxOpenConnections == 0 || stats.MaxOpenConnections >= MaxConnections && stats.InUse < stats.MaxOpenConnections/2
}

// Discard closes a connection instead of returning it to its pool.
func Discard(conn *sql.Conn) { _ = conn.Raw(func(any) error { return sqldriver.ErrBadConn }) }
