//go:build !linux && !darwin && !windows

package sqlitelock

import "errors"

func remoteFileSystem(string) (fileSystem, error) { return fileSystem{}, errors.ErrUnsupported }
