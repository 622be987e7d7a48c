package sqlitelock

import "golang.org/x/sys/unix"

// remoteFileSystem describes the file system of path, unless it is a local one.
func remoteFileSystem(path string) (fileSystem, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil || stat.Flags&unix.MNT_LOCAL != 0 {
		return fileSystem{}, err
	}
	name := unix.ByteSliceToString(stat.Fstypename[:])
	return fileSystem{name, name == "nfs" || name == "smbfs" || name == "afpfs" || name == "webdav"}, nil
}
