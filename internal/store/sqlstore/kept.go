package sqlstore

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/dibs/dibs/internal/driver"
)

// maxBorrowWait is how long a call waits for a statement that blocks on the kept connection.
const maxBorrowWait = 50 * time.Millisecond

// kept is the connection that a client keeps out of its pool, to listen or for its signal locks.
// While the client has a single connection, its calls borrow this one.
type kept struct {
	turn        *semaphore.Weighted // held by whoever uses the single connection, or the kept one
	conn        *sql.Conn           // nil if none is kept; guarded by turn
	keptChanged func(*sql.Conn)     // nil if it is kept for a listener, which notices when it breaks

	mu           sync.Mutex
	borrowers    int           // using the connection, or waiting for it
	returned     chan struct{} // closed when the last of them has left
	interrupt    func()        // ends the wait of whenIdle
	blockedUntil time.Time     // that wait cannot be ended before then
}

// borrow counts a borrower, unless it would have to wait for longer than timeout.
func (k *kept) borrow(timeout time.Duration) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if time.Until(k.blockedUntil) > timeout {
		return false
	}
	if k.borrowers++; k.borrowers == 1 {
		k.returned = make(chan struct{})
	}
	k.interrupt()
	return true
}

func (k *kept) giveBack() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.borrowers--; k.borrowers == 0 {
		close(k.returned)
	}
}

// useSingle runs a borrower's work on the single connection.
func (c *connections) useSingle(ctx context.Context, work func(*sql.Conn) error) error {
	defer c.giveBack()
	if err := c.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.turn.Release(1)
	if c.dropIfBroken(ctx); c.conn == nil {
		return c.usePool(ctx, work)
	}
	err := work(c.conn)
	if err != nil && c.conn.PingContext(ctx) != nil {
		c.dropKept()
	}
	return err
}

// useKept runs work on the kept connection, and connects if there is none. A failure closes it.
func (c *connections) useKept(ctx context.Context, work func(*sql.Conn) error) (err error) {
	if err := c.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.turn.Release(1)
	if c.dropIfBroken(ctx); c.conn == nil {
		connecting, cancel := context.WithTimeout(ctx, driver.CallTimeout)
		defer cancel()
		if c.conn, err = c.DB.Conn(connecting); err != nil {
			return err
		}
		c.noteChange()
	}
	if err = work(c.conn); err != nil {
		c.dropKept()
	}
	return err
}

// whenIdle is useKept as soon as no call wants the connection. The context idle ends when a call does
// want it. work has to return then, or else by blockedUntil.
func (c *connections) whenIdle(ctx context.Context, blockedUntil time.Time, work func(idle context.Context, conn *sql.Conn) error) error {
	idle, interrupt := context.WithCancel(ctx)
	defer interrupt()
	c.mu.Lock()
	for c.borrowers > 0 {
		returned := c.returned
		c.mu.Unlock()
		<-returned // every call has a timeout, so this ends
		c.mu.Lock()
	}
	c.interrupt, c.blockedUntil = interrupt, blockedUntil
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.blockedUntil = time.Time{}
	}()
	return c.useKept(ctx, func(conn *sql.Conn) error { return work(idle, conn) })
}

// interruptListener ends the present idle time, as a call would.
func (k *kept) interruptListener() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.interrupt()
}

// giveUpKept returns the kept connection to the pool if it is clean, and otherwise closes it.
func (c *connections) giveUpKept(clean func() bool) {
	_ = c.turn.Acquire(context.Background(), 1) // every use has a timeout
	defer c.turn.Release(1)
	if c.conn != nil && clean() {
		_ = c.conn.Close()
	}
	c.dropKept()
}

func (k *kept) dropKept() {
	if k.conn != nil {
		Discard(k.conn) // one that has gone back to its pool is out of reach
		k.conn = nil
		k.noteChange()
	}
}

func (k *kept) noteChange() {
	if k.keptChanged != nil {
		k.keptChanged(k.conn)
	}
}

// dropIfBroken makes the check that a pool makes before it hands out a connection.
func (k *kept) dropIfBroken(ctx context.Context) {
	if k.conn == nil || k.keptChanged == nil {
		return
	}
	if k.conn.Raw(func(raw any) error {
		if resetter, ok := raw.(sqldriver.SessionResetter); ok {
			return resetter.ResetSession(ctx)
		}
		return nil
	}) != nil {
		k.dropKept()
	}
}
