package storeurl

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dibs/dibs/internal/driver"
)

// Fail keeps err, which may be nil, for Err.
func (u *URL) Fail(err error) { u.err = cmp.Or(u.err, err) }

// Failf is Fail with an ErrInvalid that names its cause.
func (u *URL) Failf(format string, args ...any) { u.Fail(driver.Invalidf(format, args...)) }

// Err returns the first failure.
func (u *URL) Err() error { return u.err }

// RefuseRest is Err, where a parameter that nothing has taken is a failure too.
func (u *URL) RefuseRest() error {
	if len(u.Query) > 0 {
		u.Failf("unknown URL parameter %q", slices.Min(slices.Collect(maps.Keys(u.Query))))
	}
	return u.err
}

// Take removes a parameter and returns its last value.
func (u *URL) Take(name string) (value string, present bool) {
	values := u.Query[name]
	if len(values) == 0 {
		return "", false
	}
	delete(u.Query, name)
	return values[len(values)-1], true
}

// TakeString is Take where an absent parameter has the value otherwise.
func (u *URL) TakeString(name, otherwise string) string {
	if value, present := u.Take(name); present {
		return value
	}
	return otherwise
}

// Switches are the words for on and off, in lower case.
var Switches = map[string]bool{"true": true, "on": true, "yes": true, "1": true, "false": false, "off": false, "no": false, "0": false}

// TakeBool is TakeString for a switch.
func (u *URL) TakeBool(name string, otherwise bool) bool {
	on, known := Switches[strings.ToLower(u.TakeString(name, strconv.FormatBool(otherwise)))]
	if !known {
		u.Failf("the URL parameter %s must be on or off", name)
	}
	return on
}

// TakeTimeout takes the parameters with these names, and returns the longest of
// their values, or 0. A value is a duration such as 15s, or a number of units.
func (u *URL) TakeTimeout(unit time.Duration, names ...string) (longest time.Duration) {
	for _, name := range names {
		text := u.TakeString(name, "0")
		if number, err := strconv.ParseFloat(text, 64); err == nil {
			text = strconv.FormatFloat(number*unit.Seconds(), 'f', 9, 64) + "s"
		}
		timeout, err := time.ParseDuration(text)
		if err != nil {
			u.Failf("the URL parameter %s must be a time, such as 15s", name)
		}
		longest = max(longest, timeout)
	}
	return longest
}

// TakeRecovery takes the parameter recovery.
func (u *URL) TakeRecovery() time.Duration {
	recovery, err := driver.ParseRecovery(u.TakeString("recovery", driver.DefaultRecovery.String()))
	u.Fail(err)
	return recovery
}

// Ignore removes parameters that make no difference to locks. Spaces separate the names.
func (u *URL) Ignore(names string) {
	for name := range strings.FieldsSeq(names) {
		delete(u.Query, name)
	}
}

// Rename gathers other clients' names for a parameter under one. They must agree.
func (u *URL) Rename(name string, others ...string) {
	for _, other := range others {
		value, present := u.Take(other)
		switch {
		case !present:
		case u.Query.Has(name) && u.Query.Get(name) != value:
			u.Failf("the URL parameter %s contradicts %s, or another name for it: keep one", other, name)
		default:
			u.Query.Set(name, value)
		}
	}
}

// Refuse fails if the URL has one of these parameters, which ask for what dibs
// cannot give.
func (u *URL) Refuse(reason string, names ...string) {
	for _, name := range names {
		if u.TakeString(name, "") != "" {
			u.Failf("the URL parameter %s cannot be honoured: %s", name, reason)
		}
	}
}
