//go:build unix

package torture

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/e2e/internal/history"
	"github.com/dibs/dibs/internal/store/redisnode"
	"github.com/dibs/dibs/internal/testkit/released"
	"github.com/dibs/dibs/internal/testkit/rig"
	"github.com/dibs/dibs/internal/testkit/rig/redisrig"
)

const redlockNodeKey = redisnode.DefaultPrefix + "\x1fnode"

func startRedlock(t *testing.T) target {
	var nodes []*redisrig.Server
	for range 5 {
		nodes = append(nodes, redisrig.Start(t, persistent...))
	}
	url := "redlock://" + strings.Join(addresses(nodes), ",")
	some := func(s *injection, n int) (chosen []*redisrig.Server) {
		for _, i := range s.Perm(len(nodes))[:n] {
			chosen = append(chosen, nodes[i])
		}
		return chosen
	}
	// A node that restarted counts as failed until a client has refilled it.
	refilled := func(inject func(*injection)) func(*injection) {
		return func(s *injection) {
			inject(s)
			if !slices.ContainsFunc(s.hosts, (*host).alive) {
				locks, err := dibs.Open(t.Context(), url)
				must(t, err)
				defer locks.Close()
			}
			for _, node := range nodes {
				rig.Eventually(t, node.Addr+" votes again", func() error {
					standing := strings.Join(node.Must("HGET", redlockNodeKey, "standing"), "")
					if !strings.HasPrefix(standing, "dibs1 voting ") || !strings.Contains(standing, node.Info("run_id")) {
						return fmt.Errorf("its standing is %q", standing)
					}
					return nil
				})
			}
		}
	}
	restartEmpty := func(s *injection, n int) {
		for _, node := range some(s, n) {
			wipe(t, node)
			defer node.Restart()
		}
	}
	return target{
		releases: released.Commits,
		store:    store{URL: url, NoPermits: true},
		servers:  addresses(nodes), residue: keysOn(nodes...),
		faults: []fault{
			{"minority-crash", refilled(func(s *injection) { crash(s, some(s, 2)...) })},
			{"minority-freeze", func(s *injection) { freeze(s, some(s, 2)...) }},
			{"minority-restart-empty", refilled(func(s *injection) {
				restartEmpty(s, 2)
				s.wait()
			})},
			{"majority-crash", refilled(func(s *injection) { crash(s, some(s, 3+s.IntN(3))...) })},
			{"majority-freeze", func(s *injection) { freeze(s, some(s, 3)...) }},
			{"majority-restart-empty", refilled(func(s *injection) {
				s.losesWrites(history.Unrecoverable)
				restartEmpty(s, 3+s.IntN(3))
			})},
		},
	}
}
