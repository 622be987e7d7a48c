package sqlitelock

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// checkFileAccess refuses a user who may write to the folder and not to the file. Even to read,
// SQLite would make side files that only this user can write, and it could not remove them again.
func checkFileAccess(path string) error {
	if missing := missingPermission(path); missing != "" && missingPermission(filepath.Dir(sideFiles(path)[0])) == "" {
		return fmt.Errorf("this user has no %s permission on it, and even listing locks needs to read and write", missing)
	}
	return nil
}

// explainDenial names the permission behind SQLite's "readonly database" and
// "unable to open database file".
func explainDenial(path string, err error) error {
	var code int
	if failure, ok := errors.AsType[*sqlite.Error](err); ok {
		code = failure.Code() & 0xff
	}
	if code != sqlite3.SQLITE_READONLY && code != sqlite3.SQLITE_CANTOPEN && !errors.Is(err, fs.ErrPermission) {
		return err
	}
	sides := sideFiles(path)
	for _, needed := range []string{path, sides[0], sides[1], filepath.Dir(sides[0])} {
		if missing := missingPermission(needed); missing != "" {
			return fmt.Errorf("this user has no %s permission on %q: %w", missing, needed, err)
		}
	}
	return err
}
