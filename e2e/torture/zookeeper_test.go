//go:build unix

package torture

import (
	"errors"
	"io"
	"log"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/dibs/dibs/internal/testkit/released"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/zkrig"
)

func startZooKeeper(t *testing.T) target {
	ensemble := zkrig.StartEnsemble(t)
	settled := func(inject func(*injection)) func(*injection) {
		return func(s *injection) {
			inject(s)
			ensemble.AwaitAll()
		}
	}
	isolate := func(s *injection, server *zkrig.Server) {
		ensemble.Isolate(server)
		s.wait()
		ensemble.Heal()
	}
	return target{
		store: store{URL: ensemble.URL(), AlwaysRenewed: true}, releases: released.Commits, servers: ensemble.Addrs(),
		residue: func() (nodes []string) {
			conn, _, err := zk.Connect(ensemble.Addrs(), rig.Timeout, zk.WithLogger(log.New(io.Discard, "", 0)))
			must(t, err)
			defer conn.Close()
			rig.Eventually(t, "ZooKeeper lists the locks", func() error {
				nodes, _, err = conn.Children(zkrig.Root)
				if errors.Is(err, zk.ErrNoNode) {
					return nil
				}
				return err
			})
			return nodes
		},
		faults: []fault{
			{"leader-crash", settled(func(s *injection) { crash(s, ensemble.Leader()) })},
			{"leader-freeze", settled(func(s *injection) { freeze(s, ensemble.Leader()) })},
			{"leader-isolated", settled(func(s *injection) { isolate(s, ensemble.Leader()) })},
			{"follower-isolated", settled(func(s *injection) { isolate(s, pick(s, ensemble.Followers())) })},
			{"ensemble-crash", settled(func(s *injection) { crash(s, ensemble.Servers...) })},
		},
	}
}
