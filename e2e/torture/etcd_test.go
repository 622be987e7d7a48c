//go:build unix

package torture

import (
	"context"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/released"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/etcdrig"
)

func startEtcd(t *testing.T) target {
	// An election fits into a fault, and a lease can be as short as the TTL.
	cluster := etcdrig.StartCluster(t, "--heartbeat-interval=50", "--election-timeout=500")
	// ask repeats a request until it is answered, since another fault may be under way.
	ask := func(what string, request func(context.Context, *clientv3.Client) error) {
		rig.Eventually(t, what, func() error {
			client, err := clientv3.New(clientv3.Config{Endpoints: cluster.Addrs(), Logger: zap.NewNop()})
			must(t, err)
			defer client.Close()
			ctx, cancel := context.WithTimeout(t.Context(), driver.CallTimeout)
			defer cancel()
			return request(ctx, client)
		})
	}
	settled := func(inject func(*injection)) func(*injection) {
		return func(s *injection) {
			inject(s)
			cluster.AwaitAll()
		}
	}
	isolate := func(s *injection, server *etcdrig.Server) {
		cluster.Isolate(server)
		s.wait()
		cluster.Heal()
	}
	compact := func(ctx context.Context, client *clientv3.Client) error {
		written, err := client.Put(ctx, "compacted", "")
		if err == nil {
			_, err = client.Compact(ctx, written.Header.Revision)
		}
		return err
	}
	return target{
		store: store{URL: cluster.URL()}, releases: released.Commits[1:], servers: cluster.Addrs(),
		residue: func() (keys []string) {
			ask("etcd lists the keys", func(ctx context.Context, client *clientv3.Client) error {
				got, err := client.Get(ctx, etcdrig.Prefix, clientv3.WithPrefix(), clientv3.WithKeysOnly())
				if err != nil {
					return err
				}
				for _, kv := range got.Kvs {
					if key := string(kv.Key); !strings.Contains(key, "tombstone/") { // they outlast a run
						keys = append(keys, key)
					}
				}
				return nil
			})
			return keys
		},
		faults: []fault{
			{"leader-crash", settled(func(s *injection) { crash(s, cluster.Leader()) })},
			{"leader-freeze", settled(func(s *injection) { freeze(s, cluster.Leader()) })},
			{"leader-isolated", settled(func(s *injection) { isolate(s, cluster.Leader()) })},
			{"follower-isolated", settled(func(s *injection) { isolate(s, pick(s, cluster.Followers())) })},
			{"cluster-crash", settled(func(s *injection) { crash(s, cluster.Servers...) })},
			{"compaction", func(s *injection) {
				s.wait()
				ask("etcd compacts its history", compact)
			}},
		},
	}
}
