package etcdlock_test

import (
	"context"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/etcdlock"
	"github.com/dibs/dibs/internal/driver"
	"github.com/dibs/dibs/internal/testkit/drivertest"
	"github.com/dibs/dibs/internal/testkit/rig/etcdrig"
)

func TestConformanceByURL(t *testing.T) {
	server, raw := setUp(t)
	conform(t, raw, func(_ *testing.T, route drivertest.Route, prefix string) dibs.Backend {
		return driver.NewBackend(func(listener driver.Listener) (driver.Driver, error) {
			return driver.Open(context.Background(), "etcd://"+route(server.Addr)+prefix+"?connect_timeout=60", listener, driver.OpenOptions{})
		})
	})
}

func TestConformanceOnACluster(t *testing.T) {
	t.Parallel()
	addrs := etcdrig.StartCluster(t, "--unsafe-no-fsync").Addrs()
	conform(t, dial(t, direct, addrs...), func(t *testing.T, route drivertest.Route, prefix string) dibs.Backend {
		return etcdlock.New(dial(t, route, addrs...), etcdlock.WithPrefix(prefix))
	})
}

func conform(t *testing.T, raw *clientv3.Client, backend func(*testing.T, drivertest.Route, string) dibs.Backend) {
	drivertest.Run(t, drivertest.Harness{
		Networked: true, CoarseClock: true, KeepsKeys: true,
		NewStore: func(*testing.T) drivertest.Store {
			prefix := newPrefix()
			return drivertest.Store{
				Backend: func(t *testing.T, route drivertest.Route) dibs.Backend { return backend(t, route, prefix) },
				Residue: func(t *testing.T) (keys []string) {
					got, err := raw.Get(t.Context(), prefix, clientv3.WithPrefix(), clientv3.WithKeysOnly())
					must(t, err)
					for _, kv := range got.Kvs {
						keys = append(keys, string(kv.Key))
					}
					return keys
				},
			}
		},
	})
}
