package sqlstore

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/background"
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

	singleSem *semaphore.Weighted // held by whoever uses the single connection
	listening *sql.Conn           // the listener's connection, which calls borrow while single; guarded by singleSem

	mu        sync.Mutex
	borrowers int           // using the single connection, or waiting for it
	interrupt func()        // ends the listener's wait
	returned  chan struct{} // the last borrower has left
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
		singleSem: semaphore.NewWeighted(1), interrupt: func() {}, returned: make(chan struct{}, 1),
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
	if c.single.Load() {
		c.addBorrowers(1)
		defer c.addBorrowers(-1)
		if err := c.singleSem.Acquire(ctx, 1); err != nil {
			return err
		}
		defer c.singleSem.Release(1)
		if c.listening != nil {
			err := work(c.listening)
			if err != nil && c.listening.PingContext(ctx) != nil {
				c.dropListening()
			}
			return err
		}
	}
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

func (c *connections) addBorrowers(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.borrowers += n
	if c.borrowers > 0 {
		c.interrupt()
	} else {
		background.Notify(c.returned)
	}
}

// whenIdle runs work on the listener's connection as soon as no call wants that. The context idle
// ends when a call does want it. work has to fail when ctx ends, and its failure closes the
// connection.
func (c *connections) whenIdle(ctx context.Context, work func(idle context.Context, conn *sql.Conn) error) (err error) {
	idle, interrupt := context.WithCancel(ctx)
	defer interrupt()
	for !c.interruptBy(interrupt) {
		<-c.returned // every call has a timeout, so this ends
	}
	_ = c.singleSem.Acquire(context.Background(), 1) // it cannot fail
	defer c.singleSem.Release(1)
	if c.listening == nil {
		if c.listening, err = connect(ctx, c.DB); err != nil {
			return err
		}
	}
	if err = work(idle, c.listening); err != nil {
		c.dropListening()
	}
	return err
}

// interruptListener ends the present idle time, as a call would.
func (c *connections) interruptListener() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.interrupt()
}

// interruptBy makes interrupt the function that the next borrower calls. It does nothing, and
// reports false, while there is a borrower.
func (c *connections) interruptBy(interrupt func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.borrowers == 0 {
		c.interrupt = interrupt
	}
	return c.borrowers == 0
}

func connect(ctx context.Context, db *sql.DB) (*sql.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, driver.CallTimeout)
	defer cancel()
	return db.Conn(ctx)
}

func (c *connections) dropListening() {
	Discard(c.listening)
	c.listening = nil
}

// Discard closes a connection instead of returning it to its pool.
func Discard(conn *sql.Conn) { _ = conn.Raw(func(any) error { return sqldriver.ErrBadConn }) }
