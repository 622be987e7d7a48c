package driver

import (
	"cmp"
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
// when ctx ends or after about CallTimeout of silence, or the URL's connect
// timeout if that is longer. A failure leaves nothing open or changed. The Driver
// owns the connections.
type Opener func(ctx context.Context, url string, client Listener, opts OpenOptions) (Driver, error)

// OpenOptions is what the command tells an Opener beside the URL.
type OpenOptions struct {
	// ReadOnly says that the client will only read. The Opener then creates nothing, and
	// a store that dibs never used reads as empty.
	ReadOnly bool

	// FolderOptional, with ReadOnly, also lets a store whose folder is missing read as empty.
	FolderOptional bool

	// OneCaller says that the client takes one lock at a time, and that its queries are in no hurry.
	// There may be hundreds of such clients, so each should keep to one connection.
	OneCaller bool

	Credentials string // what the scheme's Login returned
}

// These are written only by init functions.
var (
	openers = map[string]Opener{}
	aliases = map[string]string{}
)

// Register makes Open use opener for these schemes, given in lower case.
func Register(opener Opener, schemes ...string) {
	for _, scheme := range schemes {
		openers[scheme] = opener
	}
}

// Alias makes Open read other clients' schemes, given in lower case, as a
// registered one. The opener never sees them.
func Alias(scheme string, others ...string) {
	for _, other := range others {
		aliases[other] = scheme
	}
}

// packageOfScheme goes by the part of a scheme before any plus sign.
var packageOfScheme = map[string]string{
	"mem":    "memlock",
	"sqlite": "sqlitelock",
	"redis":  "redislock", "rediss": "redislock", "valkey": "redislock", "valkeys": "redislock",
	"redlock":  "redlock",
	"postgres": "pglock", "postgresql": "pglock", "pgsql": "pglock", "postgis": "pglock",
	"mysql": "mysqllock", "mysql2": "mysqllock", "mariadb": "mysqllock", "trilogy": "mysqllock",
	"zk": "zklock", "zookeeper": "zklock",
	"etcd": "etcdlock", "k8s": "kubelock", "kubernetes": "kubelock",
	"nats": "natslock",
	"s3":   "s3lock", "dynamodb": "dynamolock", "mongodb": "mongolock",
}

var (
	// A scheme needs its slashes, or "user:password@host" would name a user as one.
	schemePattern = regexp.MustCompile(`^(?i)(?:jdbc:)?(?:([a-z][\w+.-]*)://|(sqlite):)`)
	mysqlDSN      = regexp.MustCompile(`(^|@)(tcp|unix)\(`)
	quoted        = regexp.MustCompile(`^\\?["'“‘]`)
)

// Open connects to the store that url names. Spaces around url are dropped, as is a
// "jdbc:" that was not registered with the scheme. The opener gets the scheme as
// it was registered.
func Open(ctx context.Context, url string, client Listener, opts OpenOptions) (Driver, error) {
	url = strings.TrimSpace(url)
	match := schemePattern.FindStringSubmatch(url)
	switch {
	case url == "":
		return nil, Invalidf("the URL is empty")
	case quoted.MatchString(url):
		return nil, Invalidf("the URL begins with a quotation mark: remove the quotes around it, which some env files keep as part of the value")
	case match == nil && mysqlDSN.MatchString(url):
		return nil, Invalidf("that is a MySQL driver DSN: write it as mysql://user:password@host:port/database")
	case match == nil:
		return nil, Invalidf("the URL has no scheme: write, for example, redis://host:6379, postgres://user@host/database or sqlite:locks.db")
	}
	scheme := strings.ToLower(match[1] + match[2])
	rest := url[strings.LastIndexByte(match[0], ':'):]
	known := cmp.Or(aliases[scheme], scheme)
	if whole := strings.ToLower(strings.TrimSuffix(url, rest)); openers[whole] != nil {
		known = whole
	}
	if openers[known] != nil {
		store, err := openers[known](ctx, known+rest, client, opts)
		if err != nil {
			return nil, Classify(err)
		}
		return opened{store, addressOf(known + rest)}, nil
	}
	family, _, _ := strings.Cut(scheme, "+")
	if pkg, ok := packageOfScheme[family]; ok && !imported(pkg) {
		return nil, Invalidf(`the scheme %q needs its backend: import _ "github.com/dibs/dibs/backend/%s"`, scheme, pkg)
	}
	return nil, Invalidf("unknown URL scheme %q (known here: %s)", scheme, strings.Join(slices.Sorted(maps.Keys(openers)), ", "))
}

func imported(pkg string) bool {
	for scheme := range openers {
		if packageOfScheme[scheme] == pkg {
			return true
		}
	}
	return false
}
