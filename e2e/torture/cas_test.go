//go:build unix

package torture

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/dibs/dibs/e2e/internal/history"
	"github.com/dibs/dibs/internal/store/casstore"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/kuberig"
	"github.com/dibs/dibs/internal/testkit/rig/natsrig"
)

func startKubernetes(t *testing.T) target {
	n := kuberig.Start(t).Namespace(t, kuberig.Manifest(t, "role.yaml"))
	return target{
		store: store{APIServer: n.Addr, CAFile: n.CAFile, Token: n.Token, Namespace: n.Name, Slow: true}, servers: []string{n.Addr},
		residue: func() []string {
			return slices.DeleteFunc(n.LeaseNames(t), func(name string) bool { return name == "dibs--floor" })
		},
		faults: []fault{
			{"server-crash", func(s *injection) { crash(s, n.Process) }},
			{"server-freeze", func(s *injection) { freeze(s, n.Process) }},
			{"etcd-freeze", func(s *injection) { freeze(s, n.Etcd) }},
		},
	}
}

func startNATS(t *testing.T) target {
	server := natsrig.Start(t)
	return target{
		store: store{URL: server.URL(), Recovers: true, Forgets: true}, servers: []string{server.Addr},
		residue: func() (keys []string) {
			rig.Eventually(t, "NATS lists the keys", func() (err error) {
				keys, err = natsKeys(server.URL())
				return err
			})
			permanent := []string{"dibs-floor", "dibs-recovery", "clock", "incarnation"}
			return slices.DeleteFunc(keys, func(key string) bool { return slices.Contains(permanent, key) })
		},
		faults: []fault{
			{"crash", func(s *injection) { crash(s, server) }},
			{"freeze", func(s *injection) { freeze(s, server) }},
			{"restart-older", func(s *injection) {
				server.Snapshot()
				s.wait()
				s.losesWrites(history.RolledBack)
				server.Forget()
			}},
		},
	}
}

// natsKeys leaves out the idle keys that have to outlast a forgotten record or a released ticket.
func natsKeys(url string) ([]string, error) {
	conn, err := nats.Connect(url)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	js, err := conn.JetStream()
	if err != nil {
		return nil, err
	}
	bucket, err := js.KeyValue("dibs")
	if err != nil {
		return nil, err
	}
	keys, err := bucket.Keys()
	if errors.Is(err, nats.ErrNoKeysFound) {
		return nil, nil
	}
	return slices.DeleteFunc(keys, func(key string) bool {
		entry, err := bucket.Get(key)
		if err != nil {
			// After a crash NATS 2.9 can list a key that it cannot look up, so no sweeper finds it.
			return errors.Is(err, nats.ErrKeyNotFound) && strings.HasPrefix(conn.ConnectedServerVersion(), "2.9.")
		}
		l, err := casstore.Decode(key, entry.Value())
		return err == nil && l.Idle() && l.Kept > time.Now().UnixMicro()
	}), err
}
