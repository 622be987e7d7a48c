//go:build unix

package sqlitelock

import (
	"errors"

	"golang.org/x/sys/unix"
)

// missingPermission names a permission that this user does not have on an existing file.
func missingPermission(path string) string {
	denied := func(mode uint32) bool {
		err := unix.Access(path, mode)
		return errors.Is(err, unix.EACCES) || errors.Is(err, unix.EROFS)
	}
	switch {
	case denied(unix.W_OK):
		return "write"
	case denied(unix.R_OK):
		return "read"
	}
	return ""
}
