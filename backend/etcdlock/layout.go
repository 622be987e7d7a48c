package etcdlock

import (
	"strings"

	"github.com/dibs/dibs/internal/driver"
)

// All of this file is part of the stored format. No user's name holds a control character, so the
// keys that must stay out of a lock's range have one.
const (
	format = 1

	slashInName     = "\x1f"
	recordFolder    = "\x1erecord/"
	tombstoneFolder = "\x1etombstone/"
	claimTag        = "dibs1-"

	maxPrefix = 255
)

// layout is what all keys begin with: nothing, or a prefix that ends in a slash.
type layout string

func newLayout(prefix string) (layout, error) {
	if err := driver.CheckText("prefix", prefix, maxPrefix); err != nil || prefix == "" {
		return "", err
	}
	return layout(strings.TrimSuffix(prefix, "/") + "/"), nil
}

// namePrefix begins the keys of every lock whose name begins with name.
func (l layout) namePrefix(name string) string {
	return string(l) + strings.ReplaceAll(name, "/", slashInName)
}

// lock begins the keys in the queue for name.
func (l layout) lock(name string) string { return l.namePrefix(name) + "/" }

// split is the inverse of lock. leaf is what follows.
func (l layout) split(key string) (name, leaf string) {
	name, leaf, _ = strings.Cut(strings.TrimPrefix(key, string(l)), "/")
	return strings.ReplaceAll(name, slashInName, "/"), leaf
}

func (l layout) record(name string) string  { return string(l) + recordFolder + name }
func (l layout) tombstone(id string) string { return string(l) + tombstoneFolder + id }

// probe is a key that is never written.
func (l layout) probe() string { return l.tombstone("") }

// claim is a claim's key. It has all that the grant rule needs, so the values need not be read.
func (l layout) claim(req driver.Request) string {
	return l.lock(req.Name) + claimTag + driver.ModeCode(req.Mode, req.Limit) + "-" + req.ID
}

// parseLeaf is the inverse of claim. What dibs did not write is exclusive, and has no ID.
func parseLeaf(leaf string) (id string, mode driver.Mode, limit int) {
	rest, tagged := strings.CutPrefix(leaf, claimTag)
	if code, id, _ := strings.Cut(rest, "-"); tagged && driver.ValidID(id) {
		if mode, limit, ok := driver.ParseModeCode(code); ok {
			return id, mode, limit
		}
	}
	return "", driver.Exclusive, 0
}
