//go:build !unix

package sqlitelock

// missingPermission cannot tell which permissions are missing here.
func missingPermission(string) string { return "" }
