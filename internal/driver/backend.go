package driver

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Backend makes a Driver for each client. It has no exported parts, so users
// can pass one around while the contract stays free to change.
type Backend struct {
	attach func(Listener) (Driver, error)
}

// NewBackend wraps attach, which does no I/O. Its error, for a bad argument to
// the backend's constructor, is returned by each call on the client.
func NewBackend(attach func(Listener) (Driver, error)) Backend { return Backend{attach} }

// Attach gives a client its Driver.
func Attach(b Backend, client Listener) (Driver, error) {
	if b.attach == nil {
		return nil, Invalidf("the backend is the zero value: get one from a backend package's New")
	}
	return b.attach(client)
}

// Opener connects to the store at url and proves that it answers. It returns
// when ctx ends or after about CallTimeout of silence, and a failure leaves
// nothing open or changed. The Driver owns the connections.
type Opener func(ctx context.Context, url string, client Listener) (Driver, error)

var openers = map[string]Opener{} // written only by init functions

// Register makes Open use opener for these schemes, given in lower case.
func Register(opener Opener, schemes ...string) {
	for _, scheme := range schemes {
		openers[scheme] = opener
	}
}

var packageOfScheme = map[string]string{
	"mem":      "memlock",
	"sqlite":   "sqlitelock",
	"redis":    "redislock",
	"rediss":   "redislock",
	"redlock":  "redlock",
	"postgres": "pglock", "postgresql": "pglock",
	"mysql": "mysqllock", "mariadb": "mysqllock",
	"zk": "zklock",
}

var (
	// A scheme needs its slashes, or "user:password@host" would name a user as one.
	schemePattern = regexp.MustCompile(`^(?i)(?:([a-z][a-z0-9+.-]*)://|(sqlite):)`)
	mysqlDSN      = regexp.MustCompile(`(^|@)(tcp|unix)\(`)
)

// Open connects to the store that url names. Spaces around url and a "jdbc:"
// before it are dropped, and the opener gets the scheme in lower case.
func Open(ctx context.Context, url string, client Listener) (Driver, error) {
	url = strings.TrimPrefix(strings.TrimSpace(url), "jdbc:")
	match := schemePattern.FindStringSubmatch(url)
	switch {
	case url == "":
		return nil, Invalidf("the URL is empty")
	case match == nil && mysqlDSN.MatchString(url):
		return nil, Invalidf("that is a MySQL driver DSN: write it as mysql://user:password@host:port/database")
	case match == nil:
		return nil, Invalidf("the URL has no scheme: write, for example, redis://host:6379, postgres://user@host/database or sqlite:locks.db")
	}
	scheme := strings.ToLower(match[1] + match[2])
	if opener, ok := openers[scheme]; ok {
		store, err := opener(ctx, scheme+url[len(scheme):], client)
		return store, Classify(err)
	}
	family, _, _ := strings.Cut(scheme, "+")
	if pkg, ok := packageOfScheme[family]; ok && openers[family] == nil {
		return nil, Invalidf(`the scheme %q needs its backend: import _ "github.com/dibs/dibs/backend/%s"`, scheme, pkg)
	}
	return nil, Invalidf("unknown URL scheme %q (known here: %s)", scheme, strings.Join(slices.Sorted(maps.Keys(openers)), ", "))
}
