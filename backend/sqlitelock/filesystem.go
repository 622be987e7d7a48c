package sqlitelock

import (
	"context"
	"path/filepath"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/sqlstore"
)

// fileSystem is the zero value for a local one.
type fileSystem struct {
	name    string
	network bool // surely, and not just possibly
}

// fileSystemOf is a variable because tests cannot mount a network file system.
var fileSystemOf = remoteFileSystem

// refuseNetwork fails for a file, made or not, that other hosts can reach too.
func refuseNetwork(path string) error {
	system, err := fileSystemOf(path)
	if err != nil {
		system, _ = fileSystemOf(filepath.Dir(path))
	}
	if !system.network {
		return nil
	}
	return driver.Unsupportedf("%q is on %s, where SQLite cannot keep two hosts from holding one lock: "+
		"name a file on a local disk, or for several hosts use a server such as Redis or PostgreSQL", path, system.name)
}

// checkLocal is refuseNetwork for the caller's database.
func checkLocal(ctx context.Context, db sqlstore.Session) error {
	path, err := pathOf(ctx, db)
	if err != nil || path == "" {
		return err
	}
	return refuseNetwork(path)
}

// pathOf is empty for a database in memory.
func pathOf(ctx context.Context, db sqlstore.Session) (path string, err error) {
	err = db.Get(ctx, "SELECT file FROM pragma_database_list WHERE name = 'main'", nil, &path)
	return path, err
}
