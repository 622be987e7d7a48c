package sqlitelock

import (
	"path/filepath"

	"golang.org/x/sys/windows"
)

// remoteFileSystem describes the file system of path, unless it is a local one.
func remoteFileSystem(path string) (fileSystem, error) {
	root, err := windows.UTF16PtrFromString(filepath.VolumeName(path) + `\`)
	if err != nil || windows.GetDriveType(root) != windows.DRIVE_REMOTE {
		return fileSystem{}, err
	}
	return fileSystem{"a network drive", true}, nil
}
