package sqlitelock

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/sqlstore"
	"github.com/dibs/dibs/internal/store/storeurl"
)

func init() { driver.Register(open, "sqlite") }

func open(ctx context.Context, rawURL string, client driver.Listener, opts driver.OpenOptions) (driver.Driver, error) {
	path, table, err := parseURL(rawURL)
	if err != nil {
		return nil, err
	}
	dialect, err := newDialect(table)
	if err != nil {
		return nil, err
	}
	// The pool opens connections later, when the working folder may be another.
	if path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	f := &file{path: path, table: table, folderOptional: opts.FolderOptional}
	db := f.pool()
	if !opts.ReadOnly {
		if err := awaitFile(ctx, db); err != nil {
			return nil, errors.Join(err, db.Close())
		}
	}
	store := sqlstore.New(sqlstore.Pool{DB: db}, dialect, client)
	if _, err := store.Connect(ctx, opts); err != nil {
		return nil, err
	}
	return &fileStore{Store: store, file: f, epochs: map[string]int64{}}, nil
}

// awaitFile gives the making of a file, which takes several syncs, a call's time of its own.
func awaitFile(ctx context.Context, db *sql.DB) error {
	ctx, cancel := context.WithTimeout(ctx, driver.CallTimeout)
	defer cancel()
	return sqlstore.Retry(ctx, classify, sqlstore.MaxRetryPause, func() error { return db.PingContext(ctx) })
}

const escapeHint = "in a path, write %%3F for ? and %%25 for %%"

var drivePath = regexp.MustCompile(`^/{2,3}([A-Za-z]:[/\\].*)`)

func parseURL(rawURL string) (path, table string, err error) {
	path, query, hasQuery := strings.Cut(strings.TrimPrefix(rawURL, "sqlite:"), "?")
	if path, err = url.PathUnescape(path); err != nil {
		return "", "", driver.Invalidf("the URL has a bad %% escape: " + escapeHint)
	}
	params := storeurl.URL{}
	params.Query, err = url.ParseQuery(query)
	if err != nil || hasQuery && len(params.Query) == 0 {
		return "", "", driver.Invalidf("the URL's parameters are malformed: " + escapeHint)
	}
	table = params.TakeString("table", sqlstore.DefaultTable)
	if err := params.RefuseRest(); err != nil {
		return "", "", fmt.Errorf("%w; "+escapeHint, err)
	}

	switch drive := drivePath.FindStringSubmatch(path); {
	case strings.Trim(path, "/") == "" || strings.ContainsRune(path, 0):
		return "", "", driver.Invalidf("the URL names no file: write sqlite:///absolute/locks.db or sqlite:relative.db")
	case strings.TrimLeft(path, "/") == ":memory:":
		return "", "", driver.Invalidf("no other process can see a database in memory: name a file, or use mem://")
	case drive != nil:
		path = drive[1]
	case strings.HasPrefix(path, "///"):
		path = path[2:]
	case strings.HasPrefix(path, "//"):
		return "", "", driver.Invalidf("two slashes are ambiguous: write %q for an absolute path or %q for a relative one", "sqlite:/"+path, "sqlite:"+path[2:])
	}
	return path, table, nil
}
