package sqlitelock

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/sqlstore"
)

// applicationID marks the header of a file that dibs made. It spells "dibs".
const applicationID = 0x64696273

// file connects to whatever database is at an absolute path now. It makes one if
// there is none, and refuses any other file without writing to it.
type file struct {
	path, table    string
	folderOptional bool

	// epoch rises when the file or a side file is found deleted or replaced.
	epoch atomic.Int64
}

func (f *file) pool() *sql.DB { return sqlstore.NewPool(f, 4) }

func (f *file) Driver() sqldriver.Driver { return &sqlite.Driver{} }

func (f *file) Connect(ctx context.Context) (sqldriver.Conn, error) {
	c, err := f.connect(ctx)
	switch {
	case driver.Refused(err):
		return nil, err
	case err != nil:
		return nil, fmt.Errorf("cannot open %q: %w", f.path, explainDenial(f.path, err))
	}
	connections.Lock()
	defer connections.Unlock()
	connections.open[c] = true
	return c, nil
}

func (f *file) connect(ctx context.Context) (*conn, error) {
	if err := checkOpenConnections(f.path); err != nil {
		return nil, err
	}
	own, err := f.prepare(ctx)
	if err != nil {
		return nil, err
	}
	c := &conn{file: f, epoch: f.epoch.Load()}
	if err := c.remember(f.path); err != nil {
		return nil, err
	}
	// fullfsync makes a commit durable on macOS. Without a busy timeout it is the
	// store that waits, in shorter pauses than SQLite's.
	raw, err := f.Driver().Open(dsn(f.path, "mode=rw&_pragma=synchronous(FULL)&_pragma=fullfsync(1)"))
	if err != nil {
		return nil, err
	}
	c.rawConn = raw.(rawConn)
	if own {
		err = initialize(ctx, c.rawConn, f.path)
	}
	if err == nil { // a read opens the side files, which then stay for as long as c does
		_, err = queryInt(ctx, c.rawConn, "PRAGMA schema_version")
	}
	if err != nil {
		_ = raw.Close()
		return nil, err
	}
	for _, side := range sideFiles(f.path) {
		_ = c.remember(side) // a database without a write-ahead log has none
	}
	return c, nil
}

// prepare accepts a file that is dibs's own or can become so, and an application's
// database that has the lock tables already.
func (f *file) prepare(ctx context.Context) (own bool, err error) {
	if err := refuseNetwork(f.path); err != nil {
		return false, err
	}
	mayCreate := sqlstore.MayCreate(ctx)
	switch info, err := statOrCreate(f.path, mayCreate); {
	case errors.Is(err, fs.ErrNotExist):
		if _, err := os.Stat(filepath.Dir(f.path)); err != nil && !f.folderOptional {
			return false, driver.Invalidf("the folder %q does not exist", filepath.Dir(f.path))
		}
		if !mayCreate {
			return false, sqlstore.ErrUnused
		}
		return false, err
	case err != nil:
		return false, err
	case !info.Mode().IsRegular():
		return false, driver.Invalidf("%q is not a regular file: name one, such as locks.db", f.path)
	case info.Size() == 0 && !mayCreate:
		return false, sqlstore.ErrUnused
	case info.Size() == 0:
		return true, nil
	}
	if err := checkFileAccess(f.path); err != nil {
		return false, err
	}
	return checkContent(ctx, f.path, f.table)
}

// statOrCreate makes a missing file itself, since SQLite would give it 0644 whatever
// the umask. The side files get its mode.
//
// Only SQLite may open a file that is in use: closing any other descriptor of it
// would drop the locks of all this process's connections.
func statOrCreate(path string, mayCreate bool) (fs.FileInfo, error) {
	connections.Lock()
	defer connections.Unlock()
	if info, err := os.Stat(path); !mayCreate || !errors.Is(err, fs.ErrNotExist) {
		return info, err
	}
	made, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return nil, err
	}
	defer made.Close()
	return made.Stat()
}

func checkContent(ctx context.Context, path, table string) (own bool, err error) {
	// An immutable connection leaves no trace, but does not see a write-ahead log.
	// writable_schema lets it read the header of a file that is being extended.
	params := "mode=ro&immutable=1&_pragma=writable_schema(1)"
	id, err := peek(ctx, path, params, "PRAGMA application_id")
	if id == applicationID {
		return true, nil
	}
	var tables int
	if err == nil {
		if _, err := os.Stat(path + "-wal"); err == nil {
			params = "mode=ro"
		}
		tables, err = peek(ctx, path, params, "SELECT count(*) FROM sqlite_schema WHERE name = ?", table+"_meta")
	}
	failure, _ := errors.AsType[*sqlite.Error](err)
	notADatabase := failure != nil && failure.Code() == sqlite3.SQLITE_NOTADB
	if notADatabase || err == nil && tables == 0 {
		return false, driver.Invalidf("%q is not a dibs database, and was left as it is: name another file", path)
	}
	return false, err
}

func dsn(path, params string) string {
	uri := url.URL{Scheme: "file", Path: filepath.ToSlash(path), RawQuery: params}
	if !strings.HasPrefix(uri.Path, "/") {
		uri.Path = "/" + uri.Path // before a drive letter
	}
	return uri.String()
}

func connect(path, params string) (*sql.DB, error) { return sql.Open("sqlite", dsn(path, params)) }

func peek(ctx context.Context, path, params, query string, args ...any) (number int, err error) {
	db, err := connect(path, params)
	if err != nil {
		return 0, err
	}
	defer db.Close()
	err = db.QueryRowContext(ctx, query, args...).Scan(&number)
	return number, err
}

// initialize gives a new file its application ID before it has a write-ahead log, so that the ID
// is in the file itself from its first byte on.
func initialize(ctx context.Context, c rawConn, path string) error {
	id, err := queryInt(ctx, c, "PRAGMA application_id")
	if err == nil && id != applicationID {
		err = writeApplicationID(ctx, c, path)
	}
	if err == nil {
		_, err = c.ExecContext(ctx, "PRAGMA journal_mode = WAL", nil)
	}
	return err
}

// writeApplicationID leaves its transaction open if it fails, so the caller has to close c.
func writeApplicationID(ctx context.Context, c rawConn, path string) error {
	if _, err := c.ExecContext(ctx, "BEGIN EXCLUSIVE", nil); err != nil {
		return err
	}
	id, err := queryInt(ctx, c, "PRAGMA application_id")
	if err != nil {
		return err
	}
	// Side files beside a file without the ID are those of a deleted file, which may be in use.
	for _, side := range sideFiles(path) {
		if id == applicationID {
			break
		}
		if err := os.Remove(side); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	_, err = c.ExecContext(ctx, "PRAGMA application_id = "+strconv.Itoa(applicationID)+"; COMMIT", nil)
	return err
}

func queryInt(ctx context.Context, c rawConn, query string) (int64, error) {
	rows, err := c.QueryContext(ctx, query, nil)
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	row := make([]sqldriver.Value, 1)
	err = rows.Next(row)
	value, _ := row[0].(int64)
	return value, err
}

// sideFiles are the write-ahead log and its index, which SQLite keeps beside the
// target of a link.
func sideFiles(path string) []string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return []string{path + "-wal", path + "-shm"}
}
