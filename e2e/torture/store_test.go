//go:build unix

package torture

import (
	"cmp"
	"context"
	"errors"
	"net"
	"regexp"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	kube "k8s.io/client-go/rest"

	"github.com/dibs/dibs"
	_ "github.com/dibs/dibs/backend/etcdlock"
	"github.com/dibs/dibs/backend/kubelock"
	_ "github.com/dibs/dibs/backend/natslock"
	"github.com/dibs/dibs/backend/redislock"
	_ "github.com/dibs/dibs/backend/redlock"
	_ "github.com/dibs/dibs/backend/sqlitelock"
	_ "github.com/dibs/dibs/backend/zklock"
	"github.com/dibs/dibs/internal/core"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/rig"
)

// store tells a worker where the locks are, and what it may ask for.
type store struct {
	URL string

	// A client of Sentinel or Cluster learns its servers' addresses from them, so
	// it takes a dialer, and not just another URL, to lead it through proxies.
	Seeds      []string
	MasterName string
	Replicas   int

	// Kubernetes has its address in no URL.
	APIServer, CAFile, Token, Namespace string

	// Pool is the kind of client that a worker with proxies shares with its own queries, if any.
	Pool string

	// Slow is for a store that takes milliseconds of processor time for each call. It gets
	// a longer TTL, and fewer goroutines.
	Slow bool

	// Recovers is for a store that takes a recovery time, and Forgets for one that is made to
	// need it. There no TTL may be longer, or G13 would not cover a holder that is cut off.
	Recovers, Forgets bool
	Recovery          time.Duration

	NoPermits, AlwaysRenewed bool
}

// routes maps a server's address to its proxy's.
type routes map[string]string

func (s store) open(ctx context.Context, via routes) (*dibs.Client, error) {
	if s.APIServer != "" {
		config := &kube.Config{Host: "https://" + via.to(s.APIServer), BearerToken: s.Token, TLSClientConfig: kube.TLSClientConfig{CAFile: s.CAFile}}
		return dibs.New(kubelock.New(config, s.Namespace)), nil
	}
	if strings.Contains(s.URL, "replicaSet=") && len(via) > 0 {
		return openMongoDBReplicaSet(s.URL, via)
	}
	if len(s.Seeds) == 0 || len(via) == 0 {
		return dibs.Open(ctx, addressPattern.ReplaceAllStringFunc(s.urlWithRecovery(), via.to))
	}
	client := redis.NewUniversalClient(&redis.UniversalOptions{
		Addrs: s.Seeds, MasterName: s.MasterName,
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, via.to(addr))
		},
	})
	return dibs.New(redislock.New(client, redislock.WithReplicas(s.Replicas), redislock.WithRecovery(s.Recovery))), nil
}

// urlWithRecovery adds the recovery time to the URL. Earlier releases would refuse that parameter.
func (s store) urlWithRecovery() string {
	switch {
	case !s.Recovers:
		return s.URL
	case strings.Contains(s.URL, "?"):
		return s.URL + "&recovery=" + s.Recovery.String()
	}
	return s.URL + "?recovery=" + s.Recovery.String()
}

func (r routes) to(addr string) string { return cmp.Or(r[addr], addr) }

var addressPattern = regexp.MustCompile(`127\.0\.0\.1:\d+`)

var errOnPurpose = errors.New("the work failed on purpose")

// emptied waits for the store to hold nothing, and returns what stays. Where the
// store expires nothing by itself it is clients that clean up after the dead, so
// new ones come by meanwhile.
func (at target) emptied(ctx context.Context) (left []string) {
	within(rig.Timeout, func() bool {
		left = at.residue()
		if len(left) == 0 {
			return true
		}
		if locks, err := at.open(ctx, nil); err == nil {
			defer locks.Close()
			_, _ = locks.Forget(ctx, scheduled)
			_, _ = locks.Forget(ctx, strings.TrimPrefix(core.IdentityName(), driver.OncePrefix))
			_, _ = locks.Once(ctx, "visit", keep, func(context.Context) ([]byte, error) { return nil, errOnPurpose })
			within(2*ttl, func() bool {
				left = at.residue()
				return len(left) == 0
			})
		}
		return len(left) == 0
	})
	return left
}
