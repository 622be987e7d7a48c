package etcdlock

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/storeurl"
)

const defaultPort = 2379

func init() { driver.Register(open, "etcd") }

// target is what a URL says.
type target struct {
	hosts          []string
	user, password string
	tls            *tls.Config
	keys           layout
	openTimeout    time.Duration
}

// hostScheme matches http:// or https:// before a host, if that has the first slash after etcd://.
var hostScheme = regexp.MustCompile(`(?i)^([^:]*://(?:[^/?]*[,@] *)?)(https?)://([^/?]*)(?:/(,))?`)

// cutSchemes takes http:// and https:// off the hosts, which etcdctl's --endpoints has them with.
func cutSchemes(url string) (_ string, found map[string]bool) {
	found = map[string]bool{}
	for {
		match := hostScheme.FindStringSubmatch(url)
		if match == nil {
			return url, found
		}
		found[strings.ToLower(match[2])] = true
		url = hostScheme.ReplaceAllString(url, "$1$3$4")
	}
}

func parseURL(url string) (t target, _ error) {
	url, schemes := cutSchemes(url)
	u, err := storeurl.Parse(url, defaultPort)
	switch {
	case err != nil:
		return t, err
	case len(u.Hosts) == 0:
		return t, driver.Invalidf("the URL names no etcd member: write etcd://host:2379")
	case schemes["http"] && schemes["https"]:
		return t, driver.Invalidf("the URL's hosts have both http:// and https://, and one client cannot mix them")
	case (u.User == "") != (u.Password == ""):
		return t, driver.Invalidf("etcd needs both a user and a password, or neither")
	case u.Path == "/":
		u.Path = ""
	}
	t = target{hosts: u.Hosts, user: u.User, password: u.Password}
	t.keys, err = newLayout(u.Path)
	u.Fail(err)
	t.tls = u.TakeTLS(schemes["https"])
	if t.tls != nil && schemes["http"] {
		u.Failf("the URL both asks for TLS and has a host with http://")
	}
	t.openTimeout = storeurl.OpenTimeout(u.TakeTimeout(time.Second, "connect_timeout"))
	return t, u.RefuseRest()
}

func open(ctx context.Context, url string, listener driver.Listener, _ driver.OpenOptions) (driver.Driver, error) {
	t, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, t.openTimeout)
	defer cancel()
	if err := t.checkReachable(ctx); err != nil {
		return nil, err
	}
	own := &links{open: map[*link]struct{}{}}
	client, err := t.connect(ctx, own)
	if err != nil {
		return nil, err
	}
	s := newStore(client, t.tls, t.keys, listener)
	s.links = own
	if _, err := s.probe(ctx); err != nil {
		return nil, errors.Join(s.explain(err), s.Close())
	}
	return s, nil
}

func (t target) connect(ctx context.Context, own *links) (*clientv3.Client, error) {
	// The client keeps its context, so ctx may end it only while it signs in.
	life, abort := context.WithCancel(context.Background())
	stop := context.AfterFunc(ctx, abort)
	config := clientv3.Config{
		Context: life, Endpoints: t.hosts, Username: t.user, Password: t.password, TLS: t.tls, Logger: zap.NewNop(),
		DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: driver.CallTimeout,
		DialOptions: []grpc.DialOption{
			grpc.WithContextDialer(own.dial),
			// By default a member that is back may be left alone for two minutes.
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
				MinConnectTimeout: t.openTimeout,
			}),
		},
	}
	client, err := clientv3.New(config)
	if err == nil && t.user != "" {
		err = signInSeparately(client, config)
	}
	if !stop() {
		err = ctx.Err()
	}
	if err == nil {
		return client, nil
	}
	if client != nil {
		_ = client.Close()
	}
	return nil, fmt.Errorf("signing in to etcd: %w", err)
}

// signInSeparately has client get its later tokens over connections that carry none. Older
// servers refuse a sign-in that comes with the expired token, which is when it is needed.
func signInSeparately(client *clientv3.Client, config clientv3.Config) error {
	config.Username, config.Password = "", ""
	anonymous, err := clientv3.New(config)
	if err == nil {
		client.Auth = anonymous.Auth
		context.AfterFunc(client.Ctx(), func() { _ = anonymous.Close() })
	}
	return err
}
