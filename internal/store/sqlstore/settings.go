package sqlstore

import (
	"cmp"
	"time"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/storeurl"
)

// Settings are a server backend's options, or its URL's parameters, once they are checked.
type Settings struct {
	Tables   Tables
	Recovery time.Duration
}

// NewSettings checks the options of a database that puts names between quote.
func NewSettings(table, quote string, recovery time.Duration) (Settings, error) {
	tables, err := TablesFor(table, quote)
	return Settings{tables, recovery}, cmp.Or(err, driver.CheckRecovery(recovery))
}

// TakeSettings is NewSettings for the URL parameters table and recovery.
func TakeSettings(u *storeurl.URL, quote string) Settings {
	settings, err := NewSettings(u.TakeString("table", DefaultTable), quote, u.TakeRecovery())
	u.Fail(err)
	return settings
}
