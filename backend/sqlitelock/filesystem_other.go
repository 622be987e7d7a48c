//go:build !linux && !darwin && !windows

package sqlitelock

import "errors"

func remoteFileSystem(string) (string, error) { return "", errors.ErrUnsupported }
