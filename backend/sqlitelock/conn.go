package sqlitelock

import (
	"context"
	sqldriver "database/sql/driver"
	"errors"
	"io/fs"
	"os"
	"sync"
)

// rawConn is what the store needs of SQLite's connection.
type rawConn interface {
	sqldriver.Conn
	sqldriver.ExecerContext
	sqldriver.QueryerContext
	sqldriver.SessionResetter
	sqldriver.Validator
}

// conn is a connection that goes bad when its files are deleted or replaced.
// SQLite itself would go on using them, where no new process can see it.
type conn struct {
	rawConn
	file   *file
	epoch  int64
	opened []openedFile // the database first
}

type openedFile struct {
	path string
	info fs.FileInfo
}

// connections are all that this process has open.
var connections = struct {
	sync.Mutex
	open map[*conn]bool
}{open: map[*conn]bool{}}

func (c *conn) remember(path string) error {
	info, err := os.Stat(path)
	if err == nil {
		c.opened = append(c.opened, openedFile{path, info})
	}
	return err
}

// gone reports whether the file was deleted or replaced. Any other failure of Stat does not count.
func (o openedFile) gone() bool {
	info, err := os.Stat(o.path)
	return errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(info, o.info)
}

// stale reports whether a file is gone, and if so ends the connection's epoch.
func (c *conn) stale() bool {
	for _, opened := range c.opened {
		if opened.gone() {
			c.file.epoch.CompareAndSwap(c.epoch, c.epoch+1)
			return true
		}
	}
	return false
}

// errStaleIndex reads as contention, so that a call retries while the pool drains.
var errStaleIndex = errors.New("the database is locked by connections whose side files were deleted")

// checkOpenConnections holds a new connection back while it would share a deleted
// index with an old one: SQLite keeps one for each database in a process.
func checkOpenConnections(path string) (err error) {
	connections.Lock()
	defer connections.Unlock()
	for c := range connections.open {
		if c.file.path == path && c.stale() && !c.opened[0].gone() {
			err = errStaleIndex
		}
	}
	return err
}

func (c *conn) ExecContext(ctx context.Context, query string, args []sqldriver.NamedValue) (sqldriver.Result, error) {
	result, err := c.rawConn.ExecContext(ctx, query, args)
	return result, explainDenial(c.file.path, err)
}

// ResetSession runs whenever the pool hands c out again.
func (c *conn) ResetSession(ctx context.Context) error {
	if c.stale() {
		return sqldriver.ErrBadConn
	}
	return c.rawConn.ResetSession(ctx)
}

func (c *conn) Close() error {
	err := c.rawConn.Close()
	connections.Lock()
	defer connections.Unlock()
	delete(connections.open, c)
	return err
}
