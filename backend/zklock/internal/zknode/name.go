// Package zknode is the stored format of locks on ZooKeeper: how names become
// nodes, and what a lock's children say about who holds it. It does no I/O.
package zknode

import (
	"net/url"
	"strings"
	"unicode"
)

// Format is the version of everything that is stored.
const Format = 1

// Children of the root that are no locks. Escape gives none of them.
const (
	Records = "%once"
	Clock   = "%clock"
	Probe   = "%probe"
)

// Escape gives the node for a lock's name. It percent-encodes only what it has
// to, so that other clients can be pointed at the same node.
func Escape(name string) string {
	if name == "." || name == ".." {
		return strings.Repeat("%2E", len(name))
	}
	if !strings.ContainsFunc(name, needsEscape) {
		return name
	}
	var node strings.Builder
	for _, r := range name {
		if needsEscape(r) {
			node.WriteString(url.PathEscape(string(r)))
		} else {
			node.WriteRune(r)
		}
	}
	return node.String()
}

func needsEscape(r rune) bool { return r == '%' || r == '/' || refused(r) }

// refused is what ZooKeeper does not take in a path. It checks UTF-16 code units,
// and so refuses all that needs surrogates.
func refused(r rune) bool {
	return unicode.IsControl(r) || r >= 0xD800 && r <= 0xF8FF || r >= 0xFFF0
}

// Unescape gives the name for a node, unless Escape gives that node for no name.
func Unescape(node string) (name string, ok bool) {
	name, err := url.PathUnescape(node)
	return name, err == nil && Escape(name) == node
}

// ValidPath reports whether ZooKeeper takes path, which is not "/".
func ValidPath(path string) bool {
	rest, absolute := strings.CutPrefix(path, "/")
	for node := range strings.SplitSeq(rest, "/") {
		if node == "" || node == "." || node == ".." {
			return false
		}
	}
	return absolute && !strings.ContainsFunc(path, refused)
}
