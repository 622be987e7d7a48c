package sqlitelock

import (
	"path/filepath"

	"golang.org/x/sys/windows"
)

// remoteFileSystem names the file system of path, unless it is a local one.
func remoteFileSystem(path string) (string, error) {
	root, err := windows.UTF16PtrFromString(filepath.VolumeName(path) + `\`)
	if err != nil || windows.GetDriveType(root) != windows.DRIVE_REMOTE {
		return "", err
	}
	return "a network drive", nil
}
