package redlock

import (
	"context"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/store/redisnode"
	"github.com/dibs/dibs/internal/store/storeurl"
)

func init() { driver.Register(open, "redlock") }

func open(ctx context.Context, rawURL string, listener driver.Listener, _ driver.OpenOptions) (driver.Driver, error) {
	u, err := storeurl.Parse(rawURL, redisnode.DefaultPort)
	if err != nil {
		return nil, err
	}
	c := takeConfig(u)
	options, err := redisnode.ClientOptions(u, strings.Trim(u.Path, "/"))
	if err != nil {
		return nil, err
	}
	clients := make([]redis.UniversalClient, len(u.Hosts))
	for i, host := range u.Hosts {
		own := *options
		own.Addr = host
		clients[i] = redisnode.NewClient(&own)
	}
	closeClients := func() {
		for _, client := range clients {
			_ = client.Close()
		}
	}
	s, err := newStore(clients, c, listener)
	if err != nil {
		closeClients()
		return nil, err
	}
	s.closeClients, s.advice = closeClients, redisnode.Advice(options, "add tls=on to the URL", "leave out the URL's TLS parameters")
	if err = s.connect(ctx, storeurl.OpenTimeout(options.DialTimeout)); err == nil {
		err = s.firstSurvey(ctx)
	}
	if err != nil {
		s.abort()
		return nil, err
	}
	return s, nil
}

// connect gives a majority longer for its first answer than a call would.
func (s *store) connect(ctx context.Context, timeout time.Duration) error {
	if timeout <= driver.CallTimeout {
		return nil
	}
	p := s.newPoll(time.Now().Add(timeout), anyEpoch)
	p.fanOut(func(ctx context.Context, n *node) answer {
		ctx, cancel := context.WithDeadline(ctx, p.deadline)
		defer cancel()
		return answer{err: n.Connect(ctx)}
	})
	if !p.wait(ctx, 0, (*poll).quorate).quorate() {
		return p.outage(ctx)
	}
	return nil
}

func takeConfig(u *storeurl.URL) config {
	if u.Query.Has("recovery") {
		u.Failf("Redlock takes no URL parameter recovery: a node that restarts is refilled from the others, and only after a majority has restarted do locks wait, always for %v", recoveryTime)
	}
	text := u.TakeString("node_timeout", defaultNodeTimeout.String())
	nodeTimeout, err := time.ParseDuration(text)
	if err != nil {
		u.Failf("the URL parameter node_timeout must be a duration with its unit, such as 50ms, not %q", text)
	}
	return config{prefix: redisnode.TakePrefix(u), nodeTimeout: nodeTimeout, evictionAllowed: redisnode.TakeEviction(u)}
}
