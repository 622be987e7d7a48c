package storeurl

import (
	"strings"

	"github.com/dibs/dibs/internal/driver"
)

// Ignore removes parameters that make no difference to locks. Spaces separate the names.
func (u *URL) Ignore(names string) {
	for name := range strings.FieldsSeq(names) {
		delete(u.Query, name)
	}
}

// Rename gathers other clients' names for a parameter under one. They must agree.
func (u *URL) Rename(name string, others ...string) error {
	for _, other := range others {
		value, present := u.Take(other)
		switch {
		case !present:
		case u.Query.Has(name) && u.Query.Get(name) != value:
			return driver.Invalidf("the URL parameter %s contradicts %s, or another name for it: keep one", other, name)
		default:
			u.Query.Set(name, value)
		}
	}
	return nil
}

// Refuse fails if the URL has one of these parameters, which ask for what dibs
// cannot give.
func (u *URL) Refuse(reason string, names ...string) error {
	for _, name := range names {
		if value, _ := u.Take(name); value != "" {
			return driver.Invalidf("the URL parameter %s cannot be honoured: %s", name, reason)
		}
	}
	return nil
}
