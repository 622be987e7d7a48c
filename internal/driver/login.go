package driver

import (
	"cmp"
	"context"
	"errors"
	"strings"
)

// ErrOtherNamesOnly says that the store lets this user lock some names, but not this one.
var ErrOtherNamesOnly = errors.New("this user may lock only certain names")

// Login gets the credentials for url that may take a prompt on the terminal, or returns ""
// if there are none such. The command calls it in the process that has the terminal, and
// gives the outcome to the Opener in the process that holds the lock.
type Login func(ctx context.Context, url string) (credentials string, err error)

var logins = map[string]Login{} // written only by init functions

// RegisterLogin makes LogIn use login for a scheme that is registered.
func RegisterLogin(login Login, scheme string) { logins[scheme] = login }

// LogIn calls the Login for url, if there is one.
func LogIn(ctx context.Context, url string) (credentials string, _ error) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(url), "://")
	scheme = strings.ToLower(scheme)
	scheme = cmp.Or(aliases[scheme], scheme)
	if logins[scheme] == nil {
		return "", nil
	}
	credentials, err := logins[scheme](ctx, scheme+"://"+rest)
	return credentials, Classify(err)
}
