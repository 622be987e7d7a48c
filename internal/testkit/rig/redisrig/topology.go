package redisrig

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dibs/dibs/internal/testkit/rig"
)

// Options sets up a Sentinel or a Cluster. The zero value works.
type Options struct {
	// FailAfter is how long a primary may be silent before it is replaced: 2 s
	// unless set. A test that wants no failover on a loaded machine sets a minute.
	FailAfter time.Duration

	Replicas bool // a replica for each primary of a cluster

	TLS              bool
	NameOnly         bool     // its certificate is for localhost, and not for 127.0.0.1
	Password         string   // of the data servers
	SentinelPassword string   // of the sentinels
	Args             []string // further settings for the data servers
}

// topology is what a Sentinel and a Cluster have in common.
type topology struct {
	Servers []*Server // those that hold data, dead or alive, the first primaries first

	t                 rig.T
	options           Options
	certFile, keyFile string
}

func newTopology(t rig.T, options Options) topology {
	t.Helper()
	top := topology{t: t, options: options}
	if options.TLS {
		top.certFile, top.keyFile = rig.Certificate(t, rig.Dir(t))
	}
	if options.NameOnly {
		dropAddresses(t, top.certFile, top.keyFile)
	}
	return top
}

// CA is the file of the certificate, with TLS.
func (top *topology) CA() string { return top.certFile }

func (top *topology) failAfter() string {
	return strconv.FormatInt(cmp.Or(top.options.FailAfter, 2*time.Second).Milliseconds(), 10)
}

func (top *topology) addServer(args ...string) *Server {
	top.t.Helper()
	s, listen := newServer(top.t, top.certFile, top.keyFile)
	s.password = top.options.Password
	if s.password != "" {
		args = append(args, "--requirepass", s.password, "--masterauth", s.password)
	}
	s.start(listen, []string{"--save", "", "--repl-diskless-sync-delay", "0", "--repl-ping-replica-period", "1"}, args, top.options.Args)
	top.Servers = append(top.Servers, s)
	return s
}

func (top *topology) serverOn(port string) *Server {
	i := slices.IndexFunc(top.Servers, func(s *Server) bool { return strconv.Itoa(s.Port) == port })
	if i < 0 {
		return nil
	}
	return top.Servers[i]
}

func (top *topology) url(kind string, hosts []string, path string, query url.Values) string {
	u := url.URL{Scheme: "redis+" + kind, Host: strings.Join(hosts, ","), Path: path}
	if top.options.TLS {
		u.Scheme = "rediss+" + kind
		query.Set("tls_ca", top.certFile)
	}
	if top.options.Password != "" {
		u.User = url.UserPassword("", top.options.Password)
	}
	u.RawQuery = query.Encode()
	return u.String()
}

func addrs(servers []*Server) (addrs []string) {
	for _, s := range servers {
		addrs = append(addrs, s.Addr)
	}
	return addrs
}
