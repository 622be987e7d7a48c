package zklock

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/storeurl"
)

func init() { driver.Register(open, "zk") }

func open(ctx context.Context, url string, client driver.Listener, _ driver.OpenOptions) (driver.Driver, error) {
	c, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	s := newStore(c, client)
	if err := s.connect(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *store) connect(ctx context.Context) error {
	conn, err := s.borrow()
	if err != nil {
		return err
	}
	defer s.giveBack(conn)
	timeout := storeurl.OpenTimeout(s.ConnectTimeout * time.Duration(len(s.Servers)))
	connecting, cancel := context.WithTimeoutCause(ctx, timeout, noAnswerIn(timeout))
	defer cancel()
	if err := conn.Await(connecting); err != nil {
		return err
	}
	// A server takes any password. A wrong one shows only when an ACL turns it away.
	_, err = callOn(ctx, s, conn, conn.queries, func(context.Context) ([]byte, error) {
		data, _, err := conn.Get(s.root)
		return data, ignore(err, zk.ErrNoNode)
	})
	return err
}

func parseURL(url string) (config, error) {
	u, err := storeurl.Parse(url, zk.DefaultPort)
	if err != nil {
		return config{}, err
	}
	var opts []Option
	if u.User != "" || u.Password != "" {
		opts = append(opts, WithDigestAuth(u.User, u.Password))
	}
	c, err := newConfig(u.Hosts, u.Path, opts)
	c.TLS = u.TakeTLS(false)
	c.Advice = storeurl.TLSAdvice(c.TLS)
	c.ConnectTimeout = u.TakeTimeout(time.Second, "connect_timeout")
	return c, cmp.Or(u.RefuseRest(), err)
}
