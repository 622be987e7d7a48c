package sqlitelock

import "golang.org/x/sys/unix"

// remoteFileSystem names the file system of path, unless it is a local one.
func remoteFileSystem(path string) (string, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil || stat.Flags&unix.MNT_LOCAL != 0 {
		return "", err
	}
	return unix.ByteSliceToString(stat.Fstypename[:]), nil
}
